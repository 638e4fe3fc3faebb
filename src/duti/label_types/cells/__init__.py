"""The scan of every column. Each column in turn is the label, and has a `Result` of its own."""
