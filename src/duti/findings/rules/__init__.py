"""Rules: patterns as pairs of SQL expressions, and the SQL script that applies a pattern.

`rule` is the JSON format, and `binding` evaluates a rule on a table. An expression is parsed by `syntax`,
rewritten for every SQL engine by `portable`, and converted for polars by `translation`. `updates` and
`script` build the script.
"""
