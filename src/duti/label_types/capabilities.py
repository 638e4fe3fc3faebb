"""The one table of the options that a label type, a method or partitioned execution does not support."""

from typing import Literal

from duti.data.failures import TrustedWithFailures
from duti.errors import DutiError
from duti.label_types.arguments import DebugArguments
from duti.label_types.registry import select_label_type
from duti.utils.text import format_list

Operation = Literal["audit", "export", "pattern"]  # `review --audit`, `export` and `apply --pattern`
Option = (
    Operation
    | Literal[
        "failures", "dask", "model", "predictions", "embeddings", "embed", "rules", "method", "regression"
    ]
)

_NOT_ON_DASK = "{name} cannot be checked on Dask. Give one table that fits in memory, and no --scheduler."
_NOT_EXPLAINED = "{name} cannot explain failures. Give a table with one class or number per row."
_NOT_EXPORTED = "{name} cannot be exported to Label Studio. Review them with: {review_command}"

# For each label type, each method and Dask: the groups of unsupported options, each with its error message.
UNSUPPORTED_OPTIONS: dict[str, dict[tuple[Option, ...], str]] = {
    "single": {},
    "votes": {
        ("failures",): _NOT_EXPLAINED,
        ("dask",): _NOT_ON_DASK,
        ("model", "predictions", "rules", "method"): (
            "Votes take no {options}, since they have their own model of the annotators. Leave that out."
        ),
        ("export",): _NOT_EXPORTED,
        ("pattern",): "The consensus already accounts for the votes' patterns. Leave out --pattern.",
    },
    "tags": {
        ("failures",): _NOT_EXPLAINED,
        ("dask",): _NOT_ON_DASK,
        ("model", "predictions", "rules", "method"): (
            "Tags take no {options}, since they have their own model of each tag. Leave that out."
        ),
        ("regression",): "The task 'regression' does not apply to tags, which are classes. Omit the task.",
        ("export",): _NOT_EXPORTED,
    },
    "tokens": {
        ("failures",): _NOT_EXPLAINED,
        ("dask",): _NOT_ON_DASK,
        ("model", "predictions", "embeddings", "rules", "method"): (
            "Token tags take no {options}, since they have their own model of each sentence. Leave that out."
        ),
        ("regression",): "The task 'regression' does not apply to token tags. Omit the task.",
        ("export",): _NOT_EXPORTED,
    },
    "cells": {
        ("failures",): "A scan cannot explain failures. Name the label that the model predicts.",
        ("dask",): "A scan cannot run on Dask. Give one table that fits in memory, or check one label.",
        ("model", "predictions", "embeddings", "embed", "method", "regression"): (
            "A scan takes no {options}, which suits only one label. Leave that out."
        ),
    },
    "auto": {},
    "paper": {
        ("failures",): "The method 'paper' cannot explain failures. Leave out the method.",
        ("model", "predictions"): (
            "The method 'paper' has its own learner. Leave out the method, or the {options}."
        ),
        ("rules",): "The method 'paper' has no patterns, so it tests no rules. Leave out one of the two.",
    },
    "dask": {
        ("failures",): "Failures cannot be explained on Dask. Give a table that fits in memory.",
        ("model", "predictions", "embeddings", "method"): (
            "A table on Dask takes no {options}. Leave that out, or check a table that fits in memory. "
            "Predictions and vectors can be columns of the table."
        ),
        ("audit",): (
            "A table on Dask cannot be audited on the page. Leave out --audit, or use `duti audit`."
        ),
        ("export",): "A table on Dask cannot be exported. Review its top suspects with: {review_command}",
    },
}
# For a label type or method without an entry. The workers read and score only single labels.
DEFAULT_UNSUPPORTED_OPTIONS: dict[tuple[Option, ...], str] = {("dask",): _NOT_ON_DASK}


def check_capabilities(
    arguments: DebugArguments, *operations: Operation, review_command: str = "duti review"
) -> None:
    """Raise `DutiError` if `UNSUPPORTED_OPTIONS` lists one of `arguments` or `operations`.

    `review_command` is the alternative that some messages suggest.
    """
    requested = {*_list_requested_options(arguments), *operations}
    for name in (select_label_type(arguments).name, *["dask"] * arguments.is_partitioned, arguments.method):
        for options, message in UNSUPPORTED_OPTIONS.get(name, DEFAULT_UNSUPPORTED_OPTIONS).items():
            if unsupported := [option for option in options if option in requested]:
                fields = {"name": name.capitalize(), "options": format_list(unsupported)}
                raise DutiError(message.format(**fields, review_command=review_command))


def _list_requested_options(arguments: DebugArguments) -> list[Option]:
    is_requested: dict[Option, bool] = {
        "failures": isinstance(arguments.trusted, TrustedWithFailures),
        "dask": arguments.is_partitioned,
        "model": arguments.model is not None,
        "predictions": arguments.predictions is not None,
        "embeddings": arguments.embeddings is not None,
        "embed": bool(arguments.embed),
        "rules": bool(arguments.rules),
        "method": arguments.method != "auto",
        "regression": arguments.task == "regression",
    }
    return [option for option in is_requested if is_requested[option]]
