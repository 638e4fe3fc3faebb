"""Image columns as vector features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from duti.data.dataset import Dataset
from duti.data.embedding.images import ImageVectors, embed_images
from duti.data.embedding.vision import DEFAULT_VISION_MODEL, VisionModel, is_vision_model
from duti.data.ids import RowIds
from duti.data.images.cells import PRECHECK_CELLS, ImageLocator, get_path_cells
from duti.data.inputs import InputTables
from duti.data.trusted import TrustedEntries
from duti.errors import DutiError
from duti.io.options import format_option
from duti.io.raw_table import RawTable
from duti.utils.arrays import Floats, Mask
from duti.utils.text import format_column_names, format_count, format_list, sample_cells

VECTOR_NAME_SUFFIX = " (content)"
MAX_LISTED_IMAGES = 20  # in the note on unreadable images


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    """The input tables with a vector column for each encoded image column."""

    inputs: InputTables
    model_name: str | None = None  # None if nothing was encoded
    vector_names: Sequence[str] = ()
    is_unreadable: Mask | None = None  # for each training row, whether it has images but no vector

    def annotate_dataset(self, dataset: Dataset) -> Dataset:
        """Mark the image vectors, and remove the labels that cannot be judged, so that none is flagged."""
        if self.is_unreadable is None:
            return dataset
        columns = tuple(
            replace(column, is_image=column.name in self.vector_names) for column in dataset.columns
        )
        is_unjudged = self.is_unreadable & (not dataset.is_grouped)  # votes can be compared with each other
        return replace(dataset, columns=columns, given=np.where(is_unjudged, np.nan, dataset.given))


def add_image_features(
    inputs: InputTables,
    ids: RowIds,
    columns: Sequence[str],
    locator: ImageLocator,
    embed: bool | str,
    has_other_features: bool,
    notes: list[str],
) -> ImageFeatures:
    """Encode the image `columns` if `embed` is True or names a vision model, and note what was done.

    With `has_other_features`, an empty cell is only a missing value. Otherwise its row cannot be judged.
    """
    train, trusted = inputs.train, inputs.trusted
    samples = {name: _sample_images(train.get_column(name)) for name in columns}
    encoded = [name for name in columns if embed and any(map(locator.find_image, samples[name]))]
    if encoded and isinstance(embed, str) and not (locator.is_listing or is_vision_model(embed)):
        encoded = []
    displayed = [name for name in columns if any(map(locator.find_displayable_image, samples[name]))]
    _add_usage_notes(
        [name for name in columns if name != ids.name or name in encoded], encoded, displayed, notes
    )
    if not encoded:
        return ImageFeatures(inputs)

    model = VisionModel.from_name(embed if isinstance(embed, str) else DEFAULT_VISION_MODEL)
    notes.append(f"Encoded the images of {format_column_names(encoded)} with {model.name}.")

    def embed_column(raw_table: RawTable, cells: pl.Series, locator: ImageLocator) -> ImageVectors:
        embedded = embed_images(model, cells, locator.read_file)
        if embedded.error_by_row:
            notes.append(_format_unreadable_note(raw_table, cells, embedded.error_by_row))
        return embedded

    is_verified = TrustedEntries.from_raw_table(trusted, train, ids, None, []).rows >= 0
    trusted_directories = ImageLocator.from_source(trusted.source, None).directories
    trusted_locator = ImageLocator((*trusted_directories, *locator.directories))
    has_vector, has_error = np.zeros((2, train.row_count), bool)
    for name in encoded:
        embedded = embed_column(train, train.get_column(name), locator)
        if not embedded.has_vector.any():
            raise DutiError(f"{notes[-1]} No readable image is left. Replace the files.")
        has_vector |= embedded.has_vector
        has_error[list(embedded.error_by_row)] = True
        mean_vector = embedded.vectors.mean(axis=0, where=embedded.has_vector[:, None])
        train = _add_vectors(train, name, embedded, mean_vector)
        if not is_verified.all() and (trusted_name := trusted.find_column(name)):
            outside_cells = _clear_cells(trusted.get_column(trusted_name), is_verified)
            embedded = embed_column(trusted, outside_cells, trusted_locator)
            is_unusable = ~is_verified & ~embedded.has_vector & (not has_other_features)
            is_unusable[list(embedded.error_by_row)] = True
            labels = _clear_cells(trusted.get_column(inputs.trusted_label), is_unusable)
            trusted = _add_vectors(
                trusted.replace_column(inputs.trusted_label, labels), name, embedded, mean_vector
            )
    is_unreadable = ~has_vector & (has_error | (not has_other_features))
    return ImageFeatures(
        replace(inputs, train=train, trusted=trusted),
        model.name,
        [name + VECTOR_NAME_SUFFIX for name in encoded],
        is_unreadable,
    )


def _sample_images(cells: pl.Series) -> list[object]:
    return list(sample_cells(cells) if cells.dtype == pl.String else cells.drop_nulls()[:PRECHECK_CELLS])


def _clear_cells(cells: pl.Series, is_cleared: Mask) -> pl.Series:
    return pl.select(pl.when(pl.Series(~is_cleared)).then(cells)).to_series()


def _add_vectors(raw_table: RawTable, name: str, embedded: ImageVectors, fill_vector: Floats) -> RawTable:
    embedded.vectors[~embedded.has_vector] = fill_vector
    return replace(raw_table, vectors={**raw_table.vectors, name + VECTOR_NAME_SUFFIX: embedded.vectors})


def _add_usage_notes(columns: list[str], encoded: list[str], displayed: list[str], notes: list[str]) -> None:
    """Note which of the image `columns` are not features, and which cannot be shown."""
    if unused := [name for name in columns if name in displayed and name not in encoded]:
        notes.append(
            f"Left out {format_column_names(unused)}: images, which are shown but not used as features. "
            f"Except on Dask, {format_option('embed', True)} uses them."
        )
    advice = f"To show them, give their directory: {format_option('images', 'photos')}."
    if missing := [name for name in columns if name not in (*displayed, *encoded)]:
        notes.append(f"Left out {format_column_names(missing)}: paths of images. {advice}")
    if hidden := [name for name in encoded if name not in displayed]:
        notes.append(
            f"The images of {format_column_names(hidden)} are outside the table's directory. {advice}"
        )


def _format_unreadable_note(raw_table: RawTable, cells: pl.Series, error_by_row: dict[int, str]) -> str:
    paths = get_path_cells(cells)
    descriptions = (
        f"{repr(paths[row]) if paths[row] else raw_table.format_row(row)} ({error})"
        for row, error in error_by_row.items()
    )
    return (
        f"Skipped {format_count(len(error_by_row), 'unreadable image')} of {raw_table.name}: "
        f"{format_list(descriptions, MAX_LISTED_IMAGES)}."
    )
