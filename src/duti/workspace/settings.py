"""The arguments of `duti check`. Equal settings give equal results, so no fitted model is stored."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from duti.data.failures import TrustedWithFailures
from duti.findings.rules.rule import Rule, read_rules
from duti.io.options import ReadOptions
from duti.io.paths import Location
from duti.io.sources.base import Source
from duti.io.sources.file import FileSource
from duti.io.sources.registry import open_source
from duti.label_types.arguments import DebugArguments
from duti.label_types.base import LabelType
from duti.label_types.registry import select_label_type
from duti.report.formatting import format_command

if TYPE_CHECKING:
    from duti.data.dataset import Task
    from duti.data.labels.codec import LabelCodec
    from duti.data.table import Table
    from duti.result import Result


@dataclass(frozen=True)
class ExplainSettings:
    """The arguments that `duti explain` adds to those of a check."""

    failures: Path
    max_rows: int
    tolerance: float | None


@dataclass(frozen=True)
class Settings:
    """The arguments of one check, from which later commands load the same table."""

    train: Location
    label: str
    trusted: Path | str | tuple[Path | str, ...] | None = None  # a tuple only for several tables
    id: str | None = None
    ignore: tuple[str, ...] = ()
    task: Task | None = None
    method: Literal["auto", "paper"] = "auto"
    seed: int = 0
    predictions: Path | None = None
    embeddings: Path | None = None
    embed: bool | str = False  # True for the default models, or a model's name
    options: ReadOptions = field(default_factory=ReadOptions)
    images: Path | None = None
    annotator: tuple[str, ...] = ()  # the annotator id column, or one label column per annotator
    rules: Path | None = None
    tags: tuple[str, ...] = ()  # the tag columns; `label` is then only their key in verdicts.sqlite
    tokens: str | None = None  # the column of tokens, for token tags
    all_columns: bool = False  # whether it is a scan; `label` is then one of its columns, or empty
    explain: ExplainSettings | None = None
    partitioned: bool = False  # whether the check runs on Dask
    scheduler: str | None = None  # not stored, since the findings do not depend on it

    @property
    def source(self) -> Source:
        """The source of the training table."""
        return open_source(self.train, self.partitioned, self.options)

    @property
    def trusted_sources(self) -> list[Source]:
        locations = self.trusted if isinstance(self.trusted, tuple) else filter(None, [self.trusted])
        return [open_source(location, options=self.options.to_trusted_options()) for location in locations]

    @property
    def input_sources(self) -> list[Source]:
        """Every input. The cache key stores their fingerprints in this order."""
        failures = self.explain.failures if self.explain else None
        paths = (self.predictions, self.embeddings, self.rules, failures)
        return [self.source, *self.trusted_sources, *(FileSource(path) for path in paths if path)]

    @property
    def input_paths(self) -> list[Path]:
        """The input files and directories, which are never overwritten."""
        return [path for source in self.input_sources for path in source.paths]

    @property
    def image_directory(self) -> Path | None:
        """The `images` argument. A Dask data frame has no path, so there it defaults to the table's."""
        source = self.source
        if self.images or not (source.is_partitioned and source.path):
            return self.images
        return source.path if source.path.is_dir() else source.path.parent

    @property
    def corrected_path_template(self) -> Path:
        """A path with the corrected file's suffix. A consensus is CSV, Parquet or JSON Lines."""
        path = Path(self.source.output_name)
        is_csv = not self.label_type.writes_copy and path.suffix not in (".parquet", ".jsonl")
        return path.with_suffix(".csv") if is_csv else path

    @property
    def arguments(self) -> DebugArguments:
        """These settings as a label type receives them, without the rules, which are not read here."""
        return DebugArguments(
            self.train,
            self.tags or self.label,
            TrustedWithFailures(self.trusted, self.explain.failures) if self.explain else self.trusted,
            id=self.id,
            annotator=self.annotator[0] if len(self.annotator) == 1 else self.annotator or None,
            tokens=self.tokens,
            ignore=self.ignore,
            task=self.task,
            method=self.method,
            seed=self.seed,
            predictions=self.predictions,
            embeddings=self.embeddings,
            embed=self.embed,
            images=self.images,
            options=self.options,
            is_partitioned=self.partitioned,
            all_columns=self.all_columns,
        )

    @property
    def is_scan(self) -> bool:
        """Whether these are the settings of a whole scan, and not of one of its columns."""
        return self.all_columns and not self.label

    @property
    def label_type(self) -> LabelType:
        return select_label_type(self.arguments)

    def load_table(self) -> Table:
        """Load the training and trusted tables, without fitting a model."""
        return self.label_type.load_table(self.arguments)

    def load_labels(self, label_codec: LabelCodec) -> Table:
        """Load only the ids and labels of the training table: no features and no trusted rows."""
        from duti.data.table import load_table

        keywords = self.arguments.table_keywords
        return load_table(self.train, self.label, label_codec=label_codec, read_features=False, **keywords)

    def run_debug(self, embed_cache: Path | None = None, rules: Sequence[Rule] | None = None) -> Result:
        """Call `duti.debug` with these settings. `rules`, if given, replace the rules file."""
        from duti.api import debug

        arguments = self.arguments
        if self.all_columns:
            named_rules = (
                read_rules(self.rules) if rules is None else [rule | {"column": self.label} for rule in rules]
            )
            return self.label_type.create_result(replace(arguments, rules=named_rules))
        keywords = arguments.table_keywords
        return debug(
            self.train,
            arguments.label,
            arguments.trusted,
            annotator=arguments.annotator,
            tokens=self.tokens,
            method=self.method,
            seed=self.seed,
            predictions=self.predictions,
            embed_cache=embed_cache,
            rules=self.rules if rules is None else rules,
            **asdict(keywords.pop("options")),
            **keywords,
        )


def format_check_command(settings: Settings, output_directory: Path) -> str:
    """Return the `duti check` command that writes to `output_directory` with the same `settings`."""
    if explain := settings.explain:  # it takes the other settings from the directory
        tolerance = ["--tolerance", str(explain.tolerance)] * (explain.tolerance is not None)
        limits = ["--max-rows", str(explain.max_rows), *tolerance]
        return format_command("explain", output_directory, "--failures", explain.failures, *limits)
    defaults = _get_flag_values(Settings(settings.train, label="")) | {"label": None}
    flags = (
        word
        for name, value in _get_flag_values(settings).items()
        if value != defaults[name]
        for word in _format_flag(name, value)
    )
    location = settings.source.to_config()
    return format_command(
        "check", *(location if isinstance(location, tuple) else [location]), *flags, "--out", output_directory
    )


def _get_flag_values(settings: Settings) -> dict[str, Any]:
    """Return the value of each flag of `duti check`, by its name without the leading dashes."""
    options = settings.options
    return {
        "label": None if settings.tags or settings.all_columns else settings.label,
        "all-columns": settings.all_columns,
        "trusted": tuple(source.to_config() for source in settings.trusted_sources),
        "id": settings.id,
        "ignore": settings.ignore,
        "split": options.split,
        "task": settings.task,
        "method": settings.method,
        "seed": settings.seed,
        "predictions": settings.predictions,
        "embeddings": settings.embeddings,
        "embed": settings.embed is True,
        "images": settings.images,
        "annotator": settings.annotator,
        "rules": settings.rules,
        "tags": settings.tags,
        "tokens": settings.tokens,
        "scheduler": settings.scheduler,
        "encoding": options.encoding,
        "sheet": options.sheet,
        "trusted-sheet": options.trusted_sheet,
        "table": options.table,
        "trusted-table": options.trusted_table,
        "separator": options.separator,
        "header-row": options.header_row,
        "decimal": options.decimal,
        "day-first": options.day_first,
        "missing": options.missing,
        "match-case": options.match_case,
        "new-label": options.new_labels,
        "embed-model": settings.embed if isinstance(settings.embed, str) else None,
    }


def _format_flag(name: str, value: Any) -> Iterator[str | Path]:
    """Yield the command-line words that set `--name` to `value`."""
    if isinstance(value, bool):
        yield f"--{name}" if value else f"--no-{name}"
    elif isinstance(value, tuple):
        for item in value or ("",):
            yield from _format_flag(name, item)
    elif isinstance(value, str) and value.startswith("-"):
        yield f"--{name}={value}"
    else:
        yield from (f"--{name}", value if isinstance(value, Path) else str(value))
