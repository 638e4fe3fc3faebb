"""The interactive review: a local server, its page, and the order in which it presents rows."""
