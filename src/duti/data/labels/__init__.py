"""Inference, encoding, validation and formatting of labels."""
