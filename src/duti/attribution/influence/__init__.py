"""First-order effects of label changes on a fitted model's predictions, one module per family of models."""
