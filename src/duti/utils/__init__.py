"""Utilities that depend on nothing else in duti but its errors: arrays, files, text and parsing."""
