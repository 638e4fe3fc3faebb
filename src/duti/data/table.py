"""`Table`, a loaded training table with its trusted rows, and `load_table`, which creates one."""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from duti.data import corrected_output
from duti.data.columns.column_types import is_date_column
from duti.data.columns.vectors import read_embeddings
from duti.data.dataset import Dataset, Task
from duti.data.identity import label_studio
from duti.data.identity.keys import KeyBasis, RowKeys
from duti.data.ids import GroupIds, RowIds
from duti.data.images.cells import ImageLocator, get_path_cells, has_images
from duti.data.images.features import add_image_features
from duti.data.images.trusted import match_trusted_images
from duti.data.inputs import InputTables, read_inputs
from duti.data.labels.codec import LabelCodec
from duti.data.labels.display import LabelFormatter
from duti.data.labels.plausibility import check_trusted_unit
from duti.data.loading import add_pattern_columns, build_dataset
from duti.data.row_selection import parse_rows
from duti.data.schema import Schema
from duti.data.sheet import VERDICT
from duti.data.splits import SplitValues, load_splits
from duti.data.trusted import add_verified_rows
from duti.data.trusted_tables import join_trusted_tables
from duti.errors import DutiError
from duti.io import in_memory
from duti.io.options import DEFAULT_READ_OPTIONS, ReadOptions
from duti.io.paths import get_file_stamp, get_format_name, is_path, is_path_list
from duti.io.raw_table import RawTable
from duti.io.readers import read_table
from duti.io.series import check_not_forked
from duti.io.sources.registry import open_source
from duti.utils.arrays import NO_ROWS, Floats, Ints
from duti.utils.text import quote_value, to_stripped_text, to_text


@dataclass(frozen=True, eq=False)
class Table:
    """A `Dataset` with the raw inputs that are needed to show its rows, add verdicts and write corrections.

    A table is immutable: a method that changes it returns a new one. In every method, `rows` are positions
    among the training rows, `labels` are encoded like `Dataset.given`, and `dropped` are the positions of
    rows to delete.
    """

    dataset: Dataset
    schema: Schema
    image_columns: tuple[str, ...]
    ids: RowIds
    row_keys: RowKeys
    inputs: InputTables
    file_stamps: dict[Path, tuple[int, int] | None]  # each input file's size and mtime when it was read
    image_locator: ImageLocator
    options: ReadOptions
    alarms: tuple[str, ...]  # messages about trusted labels that were rejected or cannot be written
    label_type_name: str = field(default="single", kw_only=True)  # a key of `LABEL_TYPES`
    unit: str = field(default="row", kw_only=True)  # the noun for what one trusted label verifies
    leading_columns: tuple[str, ...] = field(default=(), kw_only=True)  # displayed however wide the table is
    image_model: str | None = field(default=None, kw_only=True)  # the model that encoded the images, if any

    @property
    def _raw_table(self) -> RawTable:
        return self.inputs.train

    @property
    def name(self) -> str:
        """The file's name, or "the table"."""
        return self._raw_table.name

    @property
    def trusted_notes(self) -> list[str]:
        """The alarms, and the notes that mention the trusted table."""
        name_regex = re.compile(rf"(?<!\w){re.escape(self.inputs.trusted.name)}(?!\w)")
        return [*self.alarms, *filter(name_regex.search, self.dataset.notes)]

    def with_rows(self, frame: Any) -> "Table":
        """Return a table of the rows in `frame`, with this table's schema and no trusted rows."""
        raw_table = read_table(frame, [self.inputs.label], self.options, self.name)
        ids = RowIds.from_raw_table(raw_table, self.ids.name)
        dataset = replace(self.schema.encode(raw_table), ids=ids.values)
        keys = replace(self.row_keys, raw_table=raw_table, _fingerprint_cache={})
        return replace(
            self, dataset=dataset, ids=ids, row_keys=keys, inputs=replace(self.inputs, train=raw_table)
        )

    def read_verdict_table(self, verdicts: Any) -> RawTable:
        """Read `verdicts` without interpreting its ids or labels."""
        names = [self.schema.label_codec.name, "label", VERDICT]
        raw_table = read_table(verdicts, names, self.options.to_trusted_options(), "the table of verdicts")
        return match_trusted_images(raw_table, self._raw_table, self.ids, self.image_locator)

    def complete_verdict(self, row: int, text: str) -> str:
        """Return the label that a person means by `text` on `row`, if that depends on the row."""
        return text

    def with_verified_labels(self, rows: Ints, labels: Floats, confidence: Floats | float = 1.0) -> "Table":
        """Return a table in which `rows` are verified as `labels`. A row's latest label replaces others.

        `confidence` is relative to the highest that a person's trusted row has.
        """
        dataset, rows = self.dataset, self._validate_rows(rows)
        weights = np.broadcast_to(confidence, len(rows)) * max(dataset.human_trusted.confidence, default=1.0)
        trusted = add_verified_rows(dataset.trusted, rows, np.asarray(labels, float), weights, self.ids)
        model_rows = np.setdiff1d(dataset.model_rows, dataset.expand_to_groups(rows))
        return replace(self, dataset=replace(dataset, trusted=trusted, model_rows=model_rows))

    def with_model_labels(self, rows: Ints, labels: Floats, confidence: Floats) -> "Table":
        """Return a table with a model's verdicts on those of `rows` that no person has decided."""
        dataset = self.dataset
        human_rows = dataset.expand_to_groups(dataset.human_verified[0])
        is_open = ~np.isin(rows, np.r_[human_rows, dataset.excluded])
        table = self.with_verified_labels(rows[is_open], labels[is_open], confidence[is_open])
        return table.with_model_rows(np.union1d(dataset.model_rows, dataset.expand_to_groups(rows[is_open])))

    def with_model_rows(self, rows: Ints) -> "Table":
        """Return a table in which the trusted labels of exactly `rows` count as a model's."""
        return replace(self, dataset=replace(self.dataset, model_rows=rows))

    def exclude_rows(self, rows: Ints) -> "Table":
        """Return a table in which `rows` keep their positions but have no label and are not trusted."""
        if not len(rows := self._validate_rows(rows)):
            return self
        given, trusted = self.dataset.given.copy(), self.dataset.trusted
        given[rows] = np.nan
        if np.isnan(given).all():
            raise DutiError(f"No label would be left in {self.name}. Exclude fewer rows.")
        trusted = trusted.filter(~np.isin(trusted.rows, rows))
        excluded = np.union1d(self.dataset.excluded, rows)
        return replace(self, dataset=replace(self.dataset, given=given, trusted=trusted, excluded=excluded))

    def parse_rows(self, rows: Any) -> Ints:
        """Return the positions that a caller selects with positions or a boolean mask."""
        return parse_rows(rows, self._raw_table, self.ids)

    @property
    def requires_fixed_positions(self) -> bool:
        """Whether deleting rows would break a workbook's formulas, or misalign labels with their matrix."""
        raw_table = self._raw_table
        return raw_table.original_features is not None or (
            raw_table.path is not None and get_format_name(raw_table.path) == "workbook"
        )

    def encode_labels(self, labels: Sequence[Any]) -> "tuple[Table, Floats]":
        """Encode user-entered `labels`. Return the table with any new classes appended, and the codes."""
        codec, codes = self.schema.label_codec.encode(labels)
        return self.with_codec(codec), codes

    @cached_property
    def label_formatter(self) -> LabelFormatter:
        """The formatter that writes labels in the style of the label column."""
        codec = self.schema.label_codec
        return LabelFormatter.from_cells(
            codec, self._raw_table.get_column(codec.name), corrected_output.count_label_decimals(self.dataset)
        )

    def round_for_display(self, rows: Ints, suggested: Floats) -> Floats:
        """Round the `suggested` labels of `rows` like the given labels, unless they are given or trusted."""
        is_exact = (suggested == self.dataset.given[rows]) | np.isin(suggested, self.dataset.trusted.labels)
        return np.where(is_exact, suggested, self.label_formatter.round_labels(suggested))

    def format_cells(self, rows: Ints, names: Container[str] | None = None) -> list[dict[str, str]]:
        """Return a {column name: text} dictionary for each of `rows`, limited to `names` if given."""
        check_not_forked()
        columns = [cells for cells in self._raw_table.frame if names is None or cells.name in names]
        if not columns:
            return [{} for _ in rows]
        columns = [get_path_cells(cells) if cells.name in self.image_columns else cells for cells in columns]
        frame = pl.DataFrame(columns)[self._validate_rows(rows)]
        # Python's formatting would add spurious digits to a float32, and a sign to -0.0.
        float_texts = (
            to_stripped_text(cells).replace("-0", "0") for cells in frame if cells.dtype.is_float()
        )
        frame = frame.with_columns(float_texts)
        return [dict(zip(frame.columns, map(to_text, row), strict=True)) for row in frame.iter_rows()]

    def find_image(self, row: int, column: str) -> Path | bytes | None:
        """Return the cell's image, as a file or its content, or None if there is none that may be shown."""
        if column not in self.image_columns:
            return None
        return self.image_locator.find_displayable_image(self._raw_table.get_column(column)[int(row)])

    def find_modified_files(self) -> list[Path]:
        """Return the input files that have changed since they were read."""
        return [path for path, stamp in self.file_stamps.items() if get_file_stamp(path) != stamp]

    def compute_row_keys(self, rows: Ints | None = None) -> list[str]:
        """Return the keys of `rows` (default: all). A key survives edits to its label and to other rows."""
        return self.row_keys.format_keys(
            np.arange(self.dataset.row_count) if rows is None else self._validate_rows(rows)
        )

    @property
    def key_basis(self) -> KeyBasis:
        """The description of this table that must be stored with its row keys."""
        return self.row_keys.basis

    def find_rows(self, keys: Iterable[Any], basis: KeyBasis) -> Ints:
        """Return the current row of each key, or -1. `basis` is the `key_basis` stored with the keys."""
        return self.row_keys.find_rows(keys, basis)

    def to_input_format(self, frame: pl.DataFrame) -> Any:
        """Convert `frame` to pandas or Arrow if the training table was given in that library."""
        raw_table = self._raw_table
        return in_memory.to_native_frame(
            raw_table.original if raw_table.original_features is None else raw_table.original_features, frame
        )

    def build_corrected(self, rows: Ints, labels: Floats, dropped: Ints = NO_ROWS) -> Any:
        """Return a corrected copy of the input: a data frame, a matrix's labels, or polars for a file."""
        rows = self._validate_rows(rows)
        if not self.dataset.is_grouped:  # a group's labels scatter around its trusted one; none need equal it
            check_trusted_unit(self.dataset, rows)
        labels = self.round_for_output(rows, labels)
        return corrected_output.build_corrected_table(
            self._raw_table, self.schema.label_codec, self.dataset, rows, labels, dropped
        )

    def round_for_output(self, rows: Ints, labels: Floats) -> Floats:
        """Return `labels` as `build_corrected` stores them: rounded like the given labels, for a file."""
        labels = np.asarray(labels, float)
        return (
            corrected_output.round_suggestions(self.dataset, rows, labels)
            if self._raw_table.original is None
            else labels
        )

    def write_corrected(
        self, output_path: Path, rows: Ints, labels: Floats, reasons: Sequence[str], dropped: Ints = NO_ROWS
    ) -> pl.DataFrame:
        """Write a corrected copy of the input to the draft `output_path`, and return the change log."""
        changes = self._validate_rows(rows), np.asarray(labels, float), reasons, self._validate_rows(dropped)
        return corrected_output.write_corrected_file(
            self._raw_table,
            self.schema.label_codec,
            self.dataset,
            self.file_stamps,
            Path(output_path),
            *changes,
            id_column=self.ids.name,
        )

    def _validate_rows(self, rows: Ints) -> Ints:
        """Return `rows` as an integer array. Raise DutiError if a position is out of range."""
        rows = np.asarray(rows, int)
        if len(out_of_range := rows[(rows < 0) | (rows >= self.dataset.row_count)]):
            raise DutiError(
                f"There is no row {out_of_range[0]} in {self.name}. Positions run from 0 to "
                f"{self.dataset.row_count - 1}."
            )
        return rows

    def with_codec(self, codec: LabelCodec) -> Self:
        """Return this table with `codec`, which must extend its own."""
        if codec is self.schema.label_codec:  # keeps the cached `label_formatter`
            return self
        dataset = replace(self.dataset, classes=codec.classes)
        return replace(self, dataset=dataset, schema=replace(self.schema, label_codec=codec))


def load_table(
    train: Any,
    label: Any,
    trusted: Any = None,
    *,
    id: str | None = None,
    ignore: Sequence[str] = (),
    task: Task | None = None,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    embeddings: Any = None,
    embed: bool | str = False,
    images: str | Path | None = None,
    is_grouped: bool = False,
    label_codec: LabelCodec | None = None,
    read_features: bool = True,
    split_values: SplitValues | None = None,
) -> Table:
    """Read a training table and its trusted rows, and infer their types.

    Parameters
    ----------
    train : data frame, path or matrix
        The training table, or only its features.
    label : str or array-like
        The name of the label column, or the labels if `train` has only features.
    trusted : data frame, path or (X, y), optional
        The trusted rows.
    id : str, optional
        The column that identifies rows. By default, rows are identified by position.
    ignore : sequence of str
        Columns that are not features.
    task : {"classification", "regression"}, optional
        Inferred by default.
    options : ReadOptions
        How to parse files and cells.
    embeddings : array or path of a .npy file, optional
        One vector for each training row, and then for each outside trusted row.
    embed : bool or str
        Whether to encode image columns, or the name of the model. A directory of images is always encoded,
        unless there are `embeddings`.
    images : path, optional
        A directory whose images may be shown, in addition to the directory of the training file.
    is_grouped : bool
        Whether rows may share an id, which makes them a group. See `Dataset.groups`.
    label_codec : LabelCodec, optional
        Used instead of an inferred codec.
    read_features : bool
        If false and `label_codec` is given, no features are read, and the table can only be relabeled.
    split_values : dict, optional
        If `train` is a sample, the result of `collect_split_values` on the whole table.

    Returns
    -------
    Table
        Its `dataset.notes` lists the assumptions that were made.

    Examples
    --------
    >>> frame = pl.DataFrame({"size": ["1,5", "2,25", "0,5"], "kind": ["cat", "dog", "cat"]})
    >>> table = load_table(frame, "kind")
    >>> table.dataset.columns[0].values, table.dataset.classes
    (array([1.5 , 2.25, 0.5 ]), array(['cat', 'dog'], dtype=object))
    """
    file_stamps = _read_file_stamps(train, label, trusted, embeddings)
    inputs = read_inputs(train, label, trusted, options)
    raw_table = inputs.train
    image_locator = ImageLocator.from_source(raw_table.source, images)
    if image_locator.is_listing:  # a directory's name is a class, even if it is a number or "None"
        task, embed = task or "classification", embed or embeddings is None
        options = replace(options, missing=options.missing or ())
    id_name = None if id is None else raw_table.require_column(str(id), "to take the ids from")
    if id is None and raw_table.default_id != inputs.label:
        id_name = raw_table.default_id
    if id_name == inputs.label:
        raise DutiError(
            f"Column {quote_value(id_name)} cannot be both the id and the label. Choose another id."
        )
    ids = (GroupIds if is_grouped else RowIds).from_raw_table(raw_table, id_name)
    ignored = {
        column
        for name in ([ignore] if isinstance(ignore, str) else ignore)
        for column in raw_table.require_columns(str(name), "to ignore")
    }
    embedding_matrix = None if embeddings is None else read_embeddings(embeddings)
    columns = tuple(name for name in raw_table.column_names if name != inputs.label)
    unused_columns = tuple(
        name for name in columns if name in ignored | raw_table.index_columns and name != id_name
    )
    train_embeddings = (
        embedding_matrix[: raw_table.row_count]
        if embedding_matrix is not None and embedding_matrix.shape[0] >= raw_table.row_count
        else None
    )
    keys = RowKeys(
        raw_table, inputs.label, None if is_grouped else id_name, columns, unused_columns, train_embeddings
    )
    answers = [
        label_studio.resolve_answers(part, keys, ids) for part in inputs.trusted_parts or [inputs.trusted]
    ]
    parts = [match_trusted_images(part.raw_table, raw_table, ids, image_locator) for part in answers]
    inputs = replace(
        inputs, trusted=join_trusted_tables(parts, raw_table, inputs.label, id_name, options.decimal)
    )
    file_stamps |= {part.path: part.file_stamp for part in inputs.trusted_parts if part.path}

    notes = [*raw_table.notes, *inputs.trusted.notes]
    image_columns = tuple(
        name for name in columns if name not in ignored and has_images(raw_table.get_column(name))
    )
    splits = load_splits(
        raw_table, [name for name in columns if name != id_name], options, notes, split_values
    )
    split_columns = splits.columns if splits else ()
    non_features = {id_name, *unused_columns, *image_columns, *split_columns}
    feature_names = [name for name in columns if name not in non_features]
    is_id_available = (
        id_name
        and id_name not in ignored
        and (inputs.trusted.find_column(id_name) or not inputs.trusted.row_count)
    )
    if (
        id_name
        and is_id_available
        and read_features
        and not is_grouped
        and is_date_column(raw_table, id_name, options)
    ):
        feature_names.append(id_name)  # a date that identifies a row is also a feature
    if label_codec and label_codec.name != inputs.label:  # column names are matched leniently
        label_codec = replace(label_codec, name=inputs.label)
    if label_codec and not read_features:
        schema = Schema(label_codec, (), ids.name)
        dataset, alarms, image_model = schema.encode(raw_table), tuple[str, ...](), None
    else:
        encoded = add_image_features(
            inputs, ids, image_columns, image_locator, embed, bool(feature_names), notes
        )
        dataset, schema, alarms = build_dataset(
            encoded.inputs, ids, feature_names, task, options, embedding_matrix, notes, label_codec
        )
        dataset, image_model = encoded.annotate_dataset(dataset), encoded.model_name
    for part in answers:
        dataset = part.exclude_conflicts(dataset)
    dataset = replace(dataset, splits=splits)
    schema = replace(schema, split_columns=split_columns)
    if read_features:
        dataset, schema = add_pattern_columns(
            dataset, schema, raw_table, [name for name in split_columns if name not in ignored], options
        )
    return Table(
        dataset,
        schema,
        image_columns,
        ids,
        keys,
        inputs,
        file_stamps,
        image_locator,
        options,
        alarms,
        image_model=image_model,
    )


def _read_file_stamps(train: Any, label: Any, *other_inputs: Any) -> dict[Path, tuple[int, int] | None]:
    """Return `Table.file_stamps`. Files are stamped before they are read, so that no later edit is missed."""
    inputs = (train, *other_inputs)
    locations = [each for each in inputs if is_path(each)]
    if isinstance(label, str) and is_path_list(train):
        locations.append(train)
    paths = (path.absolute() for location in locations for path in open_source(location).paths)
    stamps = {path: get_file_stamp(path) for path in paths}
    raw_tables = (each for each in inputs if isinstance(each, RawTable))
    return stamps | {table.path: table.file_stamp for table in raw_tables if table.path}
