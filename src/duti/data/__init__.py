"""Conversion of raw tables to a typed `Dataset`, and of corrected labels back to the input's format.

`table.load_table` is the entry point. `columns` types the features, `labels` encodes and validates the
labels, `features` builds the learners' matrices, `embedding` adds text embeddings, and `identity` finds rows
again in an edited file.

A *trusted* row has a label that the user has checked. It is a *verified* row if it is in the training table,
and an *outside* row otherwise. A function with a `notes` parameter appends its assumptions to that list, as
messages for the user.
"""
