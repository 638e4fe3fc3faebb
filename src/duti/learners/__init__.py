"""Losses, kernels and supervised models, shared by the detectors and the correction path."""
