"""Regions: the rows that a change was applied to, as a conjunction of conditions.

A row's score is the log likelihood gained by including it in the region. A region's score is the sum of its
rows' scores plus its log prior.

To add a family of conditions, write a module with a `Condition` subclass and a
`build_scanner(sample, surprise)` function, and list that function in `search.SCANNER_FACTORIES`.
"""
