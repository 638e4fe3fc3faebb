"""The main job as one call."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import fields
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, get_args, overload

from narwhals.dependencies import is_dask_dataframe

from duti.data.dataset import Task
from duti.errors import DutiError
from duti.findings.rules.rule import read_rules
from duti.io.options import ReadOptions
from duti.io.sources.registry import open_source
from duti.label_types.arguments import DebugArguments
from duti.label_types.capabilities import check_capabilities
from duti.label_types.methods import METHODS
from duti.label_types.registry import select_label_type
from duti.result import Result
from duti.utils.validation import check_choice, check_type, parse_bool, parse_integer, parse_strings

if TYPE_CHECKING:
    from duti.distributed.result import PartitionedResult

MAX_SEED = 2**32 - 1  # as in scikit-learn


class DaskDataFrame(Protocol):
    """A Dask data frame, named so that Dask need not be installed."""

    @property
    def npartitions(self) -> int: ...


@overload
def debug(train: DaskDataFrame, *arguments: Any, **keywords: Any) -> PartitionedResult: ...
@overload
def debug(
    train: Any,
    label: Any = None,
    trusted: Any = None,
    *,
    id: str | None = None,
    annotator: str | Sequence[str] | None = None,
    tokens: str | None = None,
    ignore: Sequence[str] = (),
    split: str | Literal[False] | None = None,
    task: Task | None = None,
    method: Literal["auto", "paper"] = "auto",
    seed: int = 0,
    model: Any = None,
    predictions: Any = None,
    embeddings: Any = None,
    embed: bool | str = False,
    embed_cache: str | Path | None = None,
    images: str | Path | None = None,
    rules: Any = None,
    new_labels: Sequence[Any] = (),
    **read_options: Any,
) -> Result: ...
def debug(
    train: Any,
    label: Any = None,
    trusted: Any = None,
    *,
    id: str | None = None,
    annotator: str | Sequence[str] | None = None,
    tokens: str | None = None,
    ignore: Sequence[str] = (),
    split: str | Literal[False] | None = None,
    task: Task | None = None,
    method: Literal["auto", "paper"] = "auto",
    seed: int = 0,
    model: Any = None,
    predictions: Any = None,
    embeddings: Any = None,
    embed: bool | str = False,
    embed_cache: str | Path | None = None,
    images: str | Path | None = None,
    rules: Any = None,
    new_labels: Sequence[Any] = (),
    **read_options: Any,
) -> Result | PartitionedResult:
    """Find the wrong labels in a training set, and the patterns behind them.

    Parameters
    ----------
    train : data frame, path or matrix
        A pandas, polars, Arrow, Dask or Hugging Face table; a file, a directory, a glob or a list of shards;
        a database URL; or a matrix of features. A directory
        of images with a subdirectory for each class needs no `label`.
    label : str, list of str or array-like
        The name of the label column or, for a matrix, the labels. For tags, a list of columns of 0 and 1, or
        a list with one column of lists or delimited text.
    trusted : data frame, path or (X, y), optional
        Rows whose labels you trust. A row whose id is in `train` needs only the id and the label; any other
        is an outside row, and needs the features. A `confidence` column holds relative weights. A blank label
        means not reviewed, and `duti.WRONG` means wrong but unknown.
    id : str, optional
        The column that identifies a row. By default, rows are identified by position.
    annotator : str or list of str, optional
        For votes, the column that names the annotator, or one column of votes per annotator. `id` then
        identifies the item, also in `trusted`.
    tokens : str, optional
        For token tags, the column with each sentence's tokens. `label` then names the column with a tag for
        each token. A CoNLL file needs neither.
    ignore : list of str, optional
        Columns that are not features.
    split : str or False, optional
        The column of splits. Rows whose value is not "train" are evaluation rows, whose labels no estimate
        replaces. By default, a column that plainly holds train and test is used; False disables that.
    task : {"classification", "regression"}, optional
        By default, inferred from `model` or from the labels.
    method : {"auto", "paper"}, default="auto"
        "paper" runs only the correction path, and finds no patterns.
    seed : int, default=0
        The same input and seed give the same result.
    model : estimator, optional
        A scikit-learn estimator or pipeline, fitted instead of the boosted trees.
    predictions : array, data frame or path, optional
        Out-of-fold class probabilities or values, used instead of the boosted trees: one row for each
        training row, then for each outside trusted row. Columns are named after the classes, or else follow
        the classes' sorted order.
    embeddings : array or path of a .npy file, optional
        Feature vectors, with the same rows as `predictions`.
    embed : bool or str, default=False
        Also encode text, and columns of image paths or bytes: True for the default models, or one model's
        directory or `owner/name[@revision]` on the Hugging Face Hub. Text needs the `text` extra, and images
        the `torch` extra. A model is downloaded once.
    embed_cache : path, optional
        A file that caches the vectors of text between calls. Not used on Dask. Images are always cached.
    images : path, optional
        A directory whose images the report may show, besides the directory of the training file.
    rules : dict, list of dict or path, optional
        Errors to test for: each a `pattern.rule` from an earlier table, or one such as
        `{"where": "shop = 'b'", "set": "price / 100"}`; or the path of a rules.json.
    new_labels : list, optional
        Classes, tags or extreme numbers that `trusted` has and `train` lacks; "*" declares all. Any other
        such label raises an alarm, and is never written.
    **read_options
        A database's `table`, and how to read an ambiguous file, such as `encoding`, `sheet` or `missing`.

    Returns
    -------
    Result
        A `VoteResult` for votes, a `TagResult` for tags and a `TokenResult` for token tags. For a Dask data
        frame, a `PartitionedResult`, whose rows stay on the workers.

    Raises
    ------
    DutiError
        If the input is invalid. The message gives the cause and the remedy.

    Examples
    --------
    One vendor denied every loan, and the first 80 rows have been verified.

    >>> import duti, numpy as np, polars as pl
    >>> rng = np.random.default_rng(0)
    >>> income = rng.choice([20, 60], 600) + rng.uniform(0, 20, 600)
    >>> source = rng.choice(["branch", "phone", "web", "vendor_b"], 600)
    >>> truth = np.where(income > 50, "approved", "denied")
    >>> given = np.where(source == "vendor_b", "denied", truth)
    >>> train = pl.DataFrame({"id": range(600), "income": income, "source": source, "decision": given})
    >>> trusted = pl.DataFrame({"id": range(80), "decision": truth[:80]})
    >>> result = duti.debug(train, "decision", trusted, id="id")
    >>> result.patterns[0].description
    "Where source is 'vendor_b', 'approved' was written as 'denied'."
    >>> result.corrected(accept_flagged=True)["decision"].to_list() == truth.tolist()
    True
    """
    check_choice("method", method, tuple(METHODS))
    check_choice("task", task, (None, *get_args(Task)))
    seed = parse_integer("seed", seed, minimum=0, maximum=MAX_SEED)
    check_type("id", id, str | Integral | None, "a column's name")
    embed = os.fspath(embed) if isinstance(embed, str | os.PathLike) else parse_bool("embed", embed or False)
    for parameter, path in (("embed_cache", embed_cache), ("images", images)):
        check_type(parameter, path, str | os.PathLike | None, "a path")
    if annotator is not None and not isinstance(annotator, str):
        annotator = parse_strings("annotator", annotator)
    check_type("tokens", tokens, str | None, "a column's name")
    if tokens is None and (tokens := (source := open_source(train)).default_tokens) and label is None:
        label = source.default_label
    options = parse_read_options(
        read_options | {"split": split, "new_labels": parse_strings("new_labels", new_labels)}
    )
    if trusted is None and options.trusted_table:
        trusted = train
    ignore = parse_strings("ignore", ignore)
    arguments = DebugArguments(
        train,
        label,
        trusted,
        id=id,
        annotator=annotator,
        tokens=tokens,
        ignore=ignore,
        task=task,
        method=method,
        seed=seed,
        model=model,
        predictions=predictions,
        embeddings=embeddings,
        embed=embed,
        embed_cache=embed_cache,
        images=images,
        rules=read_rules(rules),
        options=options,
        is_partitioned=is_dask_dataframe(train),
    )
    check_capabilities(arguments)
    if arguments.is_partitioned:
        from duti.distributed.engine import debug_partitions
        from duti.distributed.sampling import LoadArguments

        load_arguments = LoadArguments(label, trusted, id, ignore, task, options, images)
        return debug_partitions(train, load_arguments, seed, embed, arguments.rules)
    return select_label_type(arguments).create_result(arguments)


def parse_read_options(read_options: dict[str, Any]) -> ReadOptions:
    """Return `read_options` as `ReadOptions`, or raise `DutiError` for an unknown name."""
    known = [field.name for field in fields(ReadOptions)]
    for name in read_options.keys() - set(known):
        raise DutiError(f"There is no option {name!r}. Those for reading files are {', '.join(known)}.")
    return ReadOptions(**read_options)
