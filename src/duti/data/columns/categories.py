"""Inference of a categorical column's levels, and encoding of cells as level codes."""

from typing import Any

import numpy as np
import polars as pl

from duti.utils.arrays import Ints
from duti.utils.text import MAX_TYPO_RATIO, clean_text, factorize, normalize_text, to_text

_MISSING, _UNSEEN = -1, -2


def find_levels(cells: pl.Series) -> tuple[tuple[str, ...], Ints, dict[str, str]]:
    """Return the sorted levels, each row's code, and a map from rare misspellings to their levels.

    >>> find_levels(pl.Series(["Oslo"] * 20 + ["OSLO", "Bern", None]))[::2]
    (('Bern', 'Oslo'), {'OSLO': 'Oslo'})
    """
    distinct, index = factorize(cells)
    texts = list(map(to_level, distinct))
    counts = np.bincount(index[index >= 0], minlength=len(texts))
    typos = {}
    if counts.min(initial=len(cells)) < MAX_TYPO_RATIO * counts.max(initial=0):
        most_frequent: dict[str, int] = {}
        for value_index in np.argsort(-counts, kind="stable").tolist():
            text = texts[value_index]
            canonical_index = most_frequent.setdefault(normalize_text(text), value_index)
            # Single letters are case-sensitive codes.
            if (
                len(text) > 1
                and text != texts[canonical_index]
                and counts[value_index] < MAX_TYPO_RATIO * counts[canonical_index]
            ):
                typos[text] = texts[canonical_index]
    levels = sorted(set(texts) - {"", *typos})
    codes = {level: code for code, level in enumerate(levels)}
    return (
        tuple(levels),
        _expand_codes([codes.get(typos.get(text, text), _MISSING) for text in texts], index),
        typos,
    )


def encode_levels(cells: pl.Series, levels: tuple[str, ...]) -> tuple[Ints, Ints]:
    """Return each row's code (-1 if missing or unseen), and the rows whose value is not in `levels`."""
    distinct, index = factorize(cells)
    texts = list(map(to_level, distinct))
    code_by_text = {level: code for code, level in enumerate(levels)} | {"": _MISSING}
    if not code_by_text.keys() >= set(texts):
        code_by_text = {_normalize_level(level): code for level, code in code_by_text.items()} | code_by_text
    codes = _expand_codes(
        [
            code_by_text[text] if text in code_by_text else code_by_text.get(_normalize_level(text), _UNSEEN)
            for text in texts
        ],
        index,
    )
    return np.maximum(codes, _MISSING), np.flatnonzero(codes == _UNSEEN)


def find_spellings(cells: pl.Series, levels: tuple[str, ...], codes: Ints) -> dict[int, tuple[Any, ...]]:
    """Return the raw cell values of each code, except for levels that are only ever written as named.

    >>> find_spellings(pl.Series(["Oslo", "OSLO", "Bern", ""]), ("Bern", "Oslo"), np.array([1, 1, 0, -1]))
    {1: ('Oslo', 'OSLO'), -1: ('',)}
    """
    first_rows = cells.arg_unique().to_numpy()
    spellings: dict[int, tuple[Any, ...]] = {}
    for code, cell in zip(codes[first_rows].tolist(), cells.gather(first_rows).to_list(), strict=True):
        if cell is not None:
            spellings[code] = (*spellings.get(code, ()), cell)
    return {code: variants for code, variants in spellings.items() if code < 0 or variants != (levels[code],)}


def _expand_codes(codes: list[int], index: Ints) -> Ints:
    """Return `codes[index]`, where an index of -1 gives the code of a missing value."""
    return np.array([*codes, _MISSING], np.int32)[index]


def to_level(value: Any) -> str:
    """Return the level name of a cell: its cleaned text, in lower case if it is a Boolean."""
    text = clean_text(to_text(value))
    return lower if (lower := text.lower()) in ("true", "false") else text


def _normalize_level(level: str) -> str:
    """Return a key that ignores case and leading zeros, and equates true with 1 and false with 0."""
    text = normalize_text(level)
    return {"true": "1", "false": "0"}.get(text) or (text.lstrip("0") or "0" if text.isdigit() else text)
