"""Type inference, parsing and selection of feature columns."""
