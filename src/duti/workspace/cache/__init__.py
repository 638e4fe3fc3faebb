"""The findings cache (shown.npz), from which `review`, `apply` and `export` start without a refit."""
