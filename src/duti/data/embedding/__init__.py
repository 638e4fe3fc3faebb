"""Sentence embeddings of text columns, used in addition to the detector's bag-of-words features."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from hashlib import sha256
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from duti.data.dataset import Column, Dataset
from duti.data.embedding.files import DEFAULT_MODEL
from duti.data.embedding.model import SentenceModel
from duti.errors import DutiError
from duti.utils.arrays import Floats
from duti.utils.files import write_atomically
from duti.utils.text import format_column_names


def add_text_embeddings(
    dataset: Dataset,
    embed: bool | str,
    cache_path: str | Path | None = None,
    source_paths: Iterable[Path] = (),
) -> Dataset:
    """Return `dataset` with a vector column for each text column, if `embed` is True or a model's name.

    The vectors are cached in the file `cache_path`, if given. It is made no more readable than
    `source_paths`, the table's files.
    """
    if not embed:
        return dataset
    text_columns = [column for column in dataset.columns if column.kind == "text" and column.predictive]
    if not text_columns:
        return replace(dataset, notes=(*dataset.notes, "Embedded nothing: no column holds free text."))
    model = SentenceModel.from_name(DEFAULT_MODEL if embed is True else str(embed))
    names, texts = [column.name for column in text_columns], [column.values for column in text_columns]

    def embed_columns() -> Floats:
        return np.stack([model.embed_texts(column_texts) for column_texts in texts])

    key_parts = [model.weight_digests, asdict(model.config), *(values.tolist() for values in texts)]
    embeddings = (
        compute_with_cache(key_parts, embed_columns, Path(cache_path), source_paths)
        if cache_path
        else embed_columns()
    )
    vector_columns = (
        Column(f"{name} (meaning)", "vector", vectors)
        for name, vectors in zip(names, embeddings, strict=True)
    )
    note = f"Embedded {format_column_names(names)} with the sentence model {model.name}."
    return replace(dataset, columns=(*dataset.columns, *vector_columns), notes=(*dataset.notes, note))


def compute_with_cache(
    key_parts: list[Any],
    compute_vectors: Callable[[], Floats],
    cache_path: Path,
    source_paths: Iterable[Path],
) -> Floats:
    """Return the vectors in `cache_path` if they are for the JSON data `key_parts`, or else replace them."""
    key = sha256(json.dumps(key_parts).encode()).hexdigest()
    if cache_path.exists():
        try:
            with np.load(cache_path) as cache:
                if cache["texts_sha256"] == key:
                    return cache["vectors"]
        except (OSError, EOFError, KeyError, TypeError, ValueError, BadZipFile):
            raise DutiError(
                f"{cache_path} is not a cache of duti's sentence vectors. Move or delete it."
            ) from None
    vectors = compute_vectors()
    with write_atomically(cache_path, source_paths) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, texts_sha256=key, vectors=vectors)
    return vectors
