"""Attribution of a model's failures to training labels: `duti.explain`.

The detector gives the probability that each label is wrong, and `influence/` the effect of correcting it on
each failure. `selection` cites the rows that have both, and refits the model to check the result.
"""
