"""Adapters that let the detector use a user's estimator or precomputed predictions."""
