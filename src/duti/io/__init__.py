"""Reading files and data frames into untyped tables, and writing updated copies of them."""
