"""Encoding of typed columns as feature matrices, in batches of rows."""
