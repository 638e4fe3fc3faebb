"""Changes: the mechanisms that turn a true label `t` into the given label `g`.

Each change defines a likelihood `c(g | t)`, and `p(t | x)` is the label model's distribution for a row with
features `x`. For regression, `c` is a probability too: a density times the width of the cell of numbers that
are written as `g`.

To add a kind of change, write a module with a `Change` subclass and a `propose_changes(context)` function
that yields the instances worth scoring, and list that function in `registry.PROPOSERS`.
"""
