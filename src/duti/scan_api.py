"""The check of every column as one call."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from narwhals.dependencies import is_dask_dataframe

from duti.api import MAX_SEED, parse_read_options
from duti.findings.rules.rule import read_rules
from duti.label_types.arguments import DebugArguments
from duti.label_types.capabilities import check_capabilities
from duti.label_types.cells.loading import load_scan_table
from duti.label_types.cells.result import Scan
from duti.label_types.cells.scanner import Scanner
from duti.utils.validation import check_type, parse_integer, parse_strings


def scan(
    train: Any,
    trusted: Any = None,
    *,
    id: str | None = None,
    ignore: Sequence[str] = (),
    split: str | bool | None = None,
    seed: int = 0,
    rules: Any = None,
    **read_options: Any,
) -> Scan:
    """Find the wrong cells in every numeric, categorical and date column of a table.

    Parameters
    ----------
    train : data frame or path
        A table, as in `duti.debug`, that fits in memory.
    trusted : data frame or path, optional
        Rows with the true values of any of the columns. A blank cell means not reviewed, and a value that
        differs only in its format or by rounding confirms the table's.
    id : str, optional
        The column that identifies a row in both tables. By default, rows are identified by position.
    ignore : list of str, optional
        Columns that are neither checked nor used as features.
    split : str or False, optional
        The column of splits, as in `duti.debug`. It is not checked, and evaluation rows are protected.
    seed : int, default=0
        The same input and seed give the same result.
    rules : dict, list of dict or path, optional
        Errors to test for, as in `duti.debug`. Each names its `column`.
    **read_options
        A database's `table`, and how to read an ambiguous file, as in `duti.debug`.

    Returns
    -------
    Scan

    Raises
    ------
    DutiError
        If the input is invalid. The message gives the cause and the remedy.

    Examples
    --------
    One supplier's weights are in pounds, and the first 40 rows have been verified.

    >>> import duti, numpy as np, polars as pl
    >>> rng = np.random.default_rng(0)
    >>> weight, supplier = rng.uniform(1, 9, 400).round(2), rng.choice(list("abcd"), 400)
    >>> price = (5 * weight + rng.normal(size=400)).round(2)
    >>> true = pl.DataFrame({"id": range(400), "supplier": supplier, "weight": weight, "price": price})
    >>> table = true.with_columns(weight=weight * np.where(supplier == "b", 2.20462, 1))
    >>> [(rule["column"], rule["set"]) for rule in duti.scan(table, true[:40], id="id").rules]
    [('weight', '"weight" / 2.20462')]
    """
    check_type("id", id, str | Integral | None, "a column's name")
    options = parse_read_options(read_options | {"split": split})
    arguments = DebugArguments(
        train,
        "",
        train if trusted is None and options.trusted_table else trusted,
        id=id,
        ignore=parse_strings("ignore", ignore),
        seed=parse_integer("seed", seed, minimum=0, maximum=MAX_SEED),
        rules=read_rules(rules),
        options=options,
        is_partitioned=is_dask_dataframe(train),
        all_columns=True,
    )
    check_capabilities(arguments)
    scan_table = load_scan_table(arguments)
    results = Scanner(scan_table, arguments.seed, arguments.rules).compute_results()
    return Scan(results, scan_table.notes, _base_table=scan_table.base)
