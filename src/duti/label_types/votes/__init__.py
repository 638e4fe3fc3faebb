"""Crowdsourced labels: several annotators vote on each item, and each row of the table is one vote.

`loading` reads the table. `classification` and `regression` model the annotators and give the consensus.
`search` finds an annotator's systematic errors, and `detector` turns all of these into findings. A gold item
is an item with a trusted label.
"""
