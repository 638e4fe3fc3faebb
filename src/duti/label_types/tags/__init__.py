"""Multi-label data: each row has a set of tags.

The rest of the library sees a row's tag set as a single class label (`codec`). `formats` and `table` convert
it from and to the user's columns. `model` scores each cell, meaning one tag of one row; arrays of cells have
shape (tags, rows).
"""
