"""Audits: design-based estimates of the number of wrong labels, from a verified random sample."""
