"""Inference of the formats of numbers and dates in text columns, and their parsing."""
