"""File formats. Each reader returns a `RawTable` that can write an updated copy of its file."""
