"""Smooth corrections: models of errors that vary with the features, fitted to the trusted rows alone."""
