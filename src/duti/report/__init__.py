"""The summary of a result, and the HTML report with its plots."""
