"""Scatter plots as plain data: points and ticks at positions in [0, 1], for a template to draw."""

from dataclasses import dataclass

import numpy as np

from duti.data.dataset import Column, Dataset
from duti.findings.types import Findings, Pattern
from duti.report.axes import Axis, Span, build_categorical_axis, build_date_axis, build_numeric_axis
from duti.utils.arrays import Floats, Ints, Mask

# More points than these only hide each other, and would make the file grow with the table.
MAX_FOREGROUND_POINTS = 400
MAX_BACKGROUND_POINTS = 800
MAX_TRUSTED_POINTS = 30
MIN_PATTERN_POINTS = 20  # a sample of a large region could otherwise miss the pattern's rows
MAX_NAMED_BANDS = 5  # more are not legible on a phone
MIN_SEPARATION_AUC = 0.85  # from this AUC, two classes are visibly separated along an axis
MIN_SEPARATION_ROWS = 10  # per class; with fewer, some column separates them by chance
MAX_MISSING_FRACTION = 0.1  # of the points that a separating column may lose to missing values
CLASS_COLORS = (
    "given",
    "suggested",
    "third",
    "fourth",
)  # style sheet names, in `_rank_pattern_classes` order
NEUTRAL_COLOR = "neutral"


@dataclass(frozen=True)
class PointSeries:
    """Points that have the same color and style."""

    color: str
    style: str  # "faint", "solid" or "trusted"
    x: Floats
    y: Floats


@dataclass(frozen=True)
class ScatterPlot:
    """One or more panels that share their axes."""

    x_axis: Axis
    y_axis: Axis
    panels: dict[str, list[PointSeries]]  # by title; later series are drawn on top
    region_boxes: list[tuple[Span, Span]]  # the x and y spans of the pattern's region
    legend: dict[str, str]  # text by color
    is_sampled: bool
    has_diagonal: bool = False


def build_pattern_plot(dataset: Dataset, findings: Findings, pattern: Pattern) -> ScatterPlot:
    """Plot the rows along the pattern's columns in two panels: as given, and with the pattern corrected."""
    rng = np.random.default_rng(0)
    trusted = dataset.trusted
    in_region = np.zeros(max(dataset.row_count, trusted.rows.max(initial=0) + 1), bool)
    in_region[pattern.region] = True
    in_pattern = np.zeros(dataset.row_count, bool)
    in_pattern[pattern.rows] = True

    train_rows = _sample_rows(in_region[: dataset.row_count] | in_pattern, ~np.isnan(dataset.given), rng)
    train_rows = np.union1d(train_rows, pattern.rows[:MIN_PATTERN_POINTS])
    trusted_indices = _sample_rows(
        in_region[trusted.rows], ~np.isnan(trusted.labels), rng, MAX_TRUSTED_POINTS, MAX_TRUSTED_POINTS
    )
    rows = np.concatenate([train_rows, trusted.rows[trusted_indices]])
    is_trusted = np.arange(len(rows)) >= len(train_rows)
    given = dataset.given[train_rows]
    corrected = np.where(in_pattern[train_rows], findings.suggested[train_rows], given)
    before, after = (
        np.concatenate([labels, trusted.labels[trusted_indices]]) for labels in (given, corrected)
    )

    region_axes = _build_region_axes(dataset, pattern, in_region, rows)
    x_axis, x_values = region_axes[0]
    x_spans = x_axis.compute_spans(x_values[pattern.region])
    if dataset.task == "classification":
        classes = _rank_pattern_classes(dataset.given[pattern.rows], findings.suggested[pattern.rows])
        legend = {
            color: str(dataset.classes[code]) for color, code in zip(CLASS_COLORS, classes, strict=False)
        }
        panel_colors = [_assign_class_colors(labels, classes) for labels in (before, after)]
        if any(NEUTRAL_COLOR in colors for colors in panel_colors):
            legend[NEUTRAL_COLOR] = "other classes"
        y_axis = _build_class_axis(dataset, classes[:MAX_NAMED_BANDS], np.concatenate([before, after]))
    else:
        legend = {"given": "as given", "suggested": "as suggested", NEUTRAL_COLOR: "other rows"}
        is_corrected = np.concatenate([in_pattern[train_rows], np.zeros(len(trusted_indices), bool)])
        panel_colors = [np.where(is_corrected, color, NEUTRAL_COLOR) for color in ("given", "suggested")]
        y_axis = build_numeric_axis(dataset.label_name, np.concatenate([before, after]))

    panel_y_values, y_spans = [before, after], [(0.0, 1.0)]
    # Color shows the class, so the y axis is free for a second column.
    if dataset.task == "classification" and len(region_axes) > 1:
        y_axis, y_values = region_axes[1]
        panel_y_values, y_spans = [y_values[rows]] * 2, y_axis.compute_spans(y_values[pattern.region])
    elif dataset.task == "classification" and x_axis.band_count:
        # Two categorical axes show only counts, in which a swap of two classes is invisible.
        is_outside = ~in_region[rows]
        if column := _find_separating_column(dataset, rows[is_outside], before[is_outside], classes):
            y_axis = build_numeric_axis(column.name, column.values[rows])
            panel_y_values = [column.values[rows]] * 2

    x_jitter, y_jitter = rng.uniform(-0.5, 0.5, (2, len(rows)))
    styles = np.where(is_trusted, "trusted", np.where(in_region[rows], "solid", "faint"))
    x_positions = x_axis.transform_with_jitter(x_values[rows], x_jitter)
    panels = {
        title: _group_points(x_positions, y_axis.transform_with_jitter(values, y_jitter), colors, styles)
        for title, values, colors in zip(
            ("As given", "As suggested"), panel_y_values, panel_colors, strict=True
        )
    }
    region_boxes = [(x_span, y_span) for x_span in x_spans for y_span in y_spans]
    is_sampled = len(train_rows) < dataset.row_count
    return ScatterPlot(x_axis, y_axis, panels, region_boxes, legend, is_sampled)


def build_residual_plot(dataset: Dataset, findings: Findings) -> ScatterPlot:
    """Plot the given regression targets against the values predicted from the features."""
    is_plottable = ~np.isnan(dataset.given) & ~np.isnan(findings.predicted)
    rows = _sample_rows(findings.flagged, is_plottable, np.random.default_rng(0))
    given, predicted, is_flagged = dataset.given[rows], findings.predicted[rows], findings.flagged[rows]
    all_values = np.concatenate([given, predicted])
    x_axis = build_numeric_axis("predicted from the other columns", all_values)
    y_axis = build_numeric_axis(f"given {dataset.label_name}", all_values)
    colors, styles = np.where(is_flagged, "given", NEUTRAL_COLOR), np.where(is_flagged, "solid", "faint")
    panels = {"": _group_points(x_axis.transform(predicted), y_axis.transform(given), colors, styles)}
    legend = {"given": "flagged", NEUTRAL_COLOR: "other rows"}
    is_sampled = len(rows) < dataset.row_count
    return ScatterPlot(x_axis, y_axis, panels, [], legend, is_sampled, has_diagonal=True)


def _sample_rows(
    is_foreground: Mask,
    is_plottable: Mask,
    rng: np.random.Generator,
    max_foreground: int = MAX_FOREGROUND_POINTS,
    max_background: int = MAX_BACKGROUND_POINTS,
) -> Ints:
    """Return a random sample of the plottable indices, stratified by `is_foreground`."""
    strata = np.flatnonzero(is_foreground & is_plottable), np.flatnonzero(~is_foreground & is_plottable)
    pairs = zip(strata, (max_foreground, max_background), strict=True)
    return np.concatenate([rng.choice(rows, min(len(rows), limit), replace=False) for rows, limit in pairs])


def _build_region_axes(
    dataset: Dataset, pattern: Pattern, in_region: Mask, rows: Ints
) -> list[tuple[Axis, Floats]]:
    """Return one or two axes that show the pattern's region, each with the values of all rows.

    If no column of the pattern can be plotted, the axis is the row position for a contiguous region, and
    otherwise membership in the region. The plotted `rows` set the scale.
    """
    column_by_name = {column.name: column for column in dataset.columns}
    columns = [column_by_name[name] for name in pattern.columns if name in column_by_name]
    plottable = [column for column in columns if column.kind in ("number", "date", "category")][:2]
    # Category names are easier to read on the y axis, where they are stacked.
    plottable.sort(key=lambda column: column.kind == "category")
    if plottable:
        return [_build_column_axis(column, pattern.region, rows) for column in plottable]

    region_rows = np.flatnonzero(in_region[: dataset.row_count])
    if len(region_rows) > 1 and np.ptp(region_rows) < len(region_rows):
        indices = np.arange(len(in_region))
        positions = np.where(indices < dataset.row_count, indices, np.nan)
        return [(build_numeric_axis("position in the table", positions[rows]), positions)]
    return [_build_boolean_axis(", ".join(pattern.columns), in_region, "in the region", "elsewhere")]


def _find_separating_column(dataset: Dataset, rows: Ints, labels: Floats, classes: Ints) -> Column | None:
    """Return the numeric column that best separates the first two `classes` in `rows`, if any does well."""
    class_rows = [rows[labels == code] for code in classes[:2]]
    if len(class_rows) < 2 or min(map(len, class_rows)) < MIN_SEPARATION_ROWS:
        return None

    def compute_auc(column: Column) -> float:
        """Return max(AUC, 1 - AUC) of `column` for the two classes, or 0 if too many values are missing."""
        first, second = (np.sort(column.values[group]) for group in class_rows)
        if np.isnan(np.r_[first, second]).mean() > MAX_MISSING_FRACTION:
            return 0.0
        # The left and right insertion points sum to twice the rank, with ties counted as one half.
        doubled_ranks = np.searchsorted(first, second) + np.searchsorted(first, second, "right")
        return 0.5 + abs(doubled_ranks.mean() / (2 * len(first)) - 0.5)

    candidates = (column for column in dataset.columns if column.kind == "number" and column.predictive)
    best = max(candidates, key=compute_auc, default=None)
    return best if best and compute_auc(best) >= MIN_SEPARATION_AUC else None


def _build_boolean_axis(title: str, mask: Mask, true_name: str, false_name: str) -> tuple[Axis, Floats]:
    axis = build_categorical_axis(title, np.array([1, 0]), [true_name, false_name], has_other_band=False)
    return axis, mask.astype(float)


def _build_column_axis(column: Column, region: Ints, rows: Ints) -> tuple[Axis, Floats]:
    """Return an axis for `column` and its values. It shows missingness if most of `region` is missing."""
    values = np.asarray(column.values, float)
    if column.kind == "category":
        codes = _sort_by_frequency(values[rows], values[region])
        named_codes = codes[:MAX_NAMED_BANDS]
        names = [column.levels[code] if code >= 0 else "(missing)" for code in named_codes]
        has_other_band = len(codes) > MAX_NAMED_BANDS
        return build_categorical_axis(column.name, named_codes, names, has_other_band), values
    is_missing = np.isnan(values)
    if is_missing[region].mean() > 0.5:
        return _build_boolean_axis(column.name, is_missing, "(missing)", "present")
    build_axis = build_date_axis if column.kind == "date" else build_numeric_axis
    return build_axis(column.name, values[rows]), values


def _sort_by_frequency(codes: Floats, priority_codes: Floats) -> Ints:
    """Return the distinct `priority_codes`, then the other distinct `codes`, each by decreasing frequency."""

    def sort_distinct(values: Floats) -> list[int]:
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        return distinct[np.argsort(-counts, kind="stable")].astype(int).tolist()

    return np.array(list(dict.fromkeys(sort_distinct(priority_codes) + sort_distinct(codes))), int)


def _rank_pattern_classes(given: Floats, suggested: Floats) -> Ints:
    """Return the most frequent given class, the most frequent other suggested class, then the rest."""
    first = _sort_by_frequency(given, given)[:1]
    second = _sort_by_frequency(suggested[~np.isin(suggested, first)], suggested[:0])[:1]
    rest = _sort_by_frequency(np.concatenate([given, suggested]), given[:0])
    return np.array(list(dict.fromkeys([*first, *second, *rest])), int)


def _build_class_axis(dataset: Dataset, classes: Ints, labels: Floats) -> Axis:
    names = [str(dataset.classes[code]) for code in classes]
    has_other_band = not np.isin(labels, classes).all()
    return build_categorical_axis(dataset.label_name, classes, names, has_other_band)


def _assign_class_colors(labels: Floats, classes: Ints) -> np.ndarray:
    colors = np.full(len(labels), NEUTRAL_COLOR, object)
    for color, code in zip(CLASS_COLORS, classes, strict=False):
        colors[labels == code] = color
    return colors


def _group_points(x: Floats, y: Floats, colors: np.ndarray, styles: np.ndarray) -> list[PointSeries]:
    """Group the points by style and color, in drawing order. Points with a NaN position are dropped."""
    is_valid = ~np.isnan(x + y)
    groups = (
        (color, style, is_valid & (colors == color) & (styles == style))
        for style in ("faint", "solid", "trusted")
        for color in (NEUTRAL_COLOR, "fourth", "third", "given", "suggested")  # changed labels go on top
    )
    return [PointSeries(color, style, x[mask], y[mask]) for color, style, mask in groups if mask.any()]
