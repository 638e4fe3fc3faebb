"""Label models: `p(t | x)` for classification and regression, from ensembles of cross-fitted learners."""
