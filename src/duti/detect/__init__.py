"""The default detector: a Bayesian model of label errors, and a search for systematic ones.

Notation throughout the package: a row has features `x`, a true label `t` and a given label `g`.

- A *label model* (`label_models`) is `p(t | x)`.
- A *change* (`changes`) is a noise channel `c(g | t)`, such as a unit conversion or a class swap.
- A *pattern* (`pattern`) is a change that affects a fraction of the rows of a region (`regions`).
- *Background noise* (`background_noise`) is random label noise: changes that affect any row at a low rate.

`noise_model` combines these into a posterior for each row, `scoring` into a log posterior for the table, and
`search` finds the patterns that raise it. `detector.AutoDetector` is the entry point.

There are two kinds of trusted rows. A *verified* row is a training row, so it shows both `g` and `t`. An
*outside* row comes from another table and shows only `t`. Log probabilities are in nats.
"""
