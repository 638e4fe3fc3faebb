"""Content-based row keys, by which stored verdicts find their rows after the table is edited."""
