"""Cross-fitted models: each row is predicted by a model that was trained without the row's fold."""
