"""Solvers that minimize the bilevel objective `O` at one `gamma`; `rounds.select_solver` chooses one."""
