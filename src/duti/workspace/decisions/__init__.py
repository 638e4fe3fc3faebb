"""A reviewer's decisions: their SQLite store, and their replay on the current table."""
