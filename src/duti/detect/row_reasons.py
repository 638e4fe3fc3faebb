"""Reasons that are specific to a row: its neighbors' labels, its typical features, a similar verified row."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.data.features.batch_encoder import BatchEncoder
from duti.data.labels.display import round_for_display
from duti.findings import builder
from duti.findings.types import Findings
from duti.learners.crossfitted.neighbors import compute_row_distances
from duti.utils.arrays import Floats, Matrix, to_dense
from duti.utils.text import format_list, quote_value, to_text

MAX_DESCRIBED_ROWS = 1000  # the top suspects; the others keep a general reason
NEIGHBOR_COUNT = 10
SIMILAR_FRACTION = 0.05  # a row resembles a verified row that is among this fraction of rows nearest to it
MAX_NAMED_FEATURES = 3
MIN_LOG_RATIO = 0.7  # a feature is named if it is about twice as likely under the suggested class
GENERAL_REASONS = (builder.DIFFERS, builder.ABOVE, builder.BELOW, builder.CORRECTION)


def add_row_reasons(
    findings: Findings, dataset: Dataset, encoder: BatchEncoder, sample: TrainingSample
) -> Findings:
    """Return `findings` with a reason of its own for each top suspect that no pattern explains.

    The evidence comes from the labeled rows of `sample`, and is stated only if it supports the suggestion.
    """
    rows = np.flatnonzero(np.isin(findings.reason_index, GENERAL_REASONS))
    if not len(rows):
        return findings
    rows = np.sort(rows[np.argsort(findings.rank[rows])[:MAX_DESCRIBED_ROWS]])
    labels, (verified_rows, verdicts) = dataset.given.copy(), dataset.verified
    labels[verified_rows] = verdicts
    has_label = sample.is_labeled & ~np.isnan(labels.take(sample.rows, mode="clip"))
    reference = sample.take(np.flatnonzero(has_label))
    if len(reference) <= NEIGHBOR_COUNT:
        return findings

    batch, suggested = encoder.encode_batch(dataset, rows), findings.suggested[rows]
    distances = compute_row_distances(batch, reference)
    max_distances = np.quantile(distances[:, :: len(reference) // 500 + 1], SIMILAR_FRACTION, axis=1)
    distances[rows[:, None] == reference.rows] = np.inf
    neighbors = np.argpartition(distances, NEIGHBOR_COUNT - 1, axis=1)[:, :NEIGHBOR_COUNT]
    neighbor_labels = labels[reference.rows[neighbors]]
    general = [findings.reasons[index] for index in findings.reason_index[rows]]
    if dataset.task == "regression":
        ranges = _describe_neighbor_ranges(batch.label, neighbor_labels)
        reasons = [" ".join(filter(None, parts)) for parts in zip(general, ranges, strict=True)]
    else:
        evidence = zip(
            _describe_neighbor_classes(dataset, batch.label, suggested, neighbor_labels),
            _describe_typical_features(dataset, encoder, batch, suggested, reference, labels[reference.rows]),
            _describe_verified_rows(dataset, encoder, batch, suggested, max_distances),
            strict=True,
        )
        reasons = [
            " ".join(filter(None, parts)) or text for parts, text in zip(evidence, general, strict=True)
        ]

    distinct_reasons, inverse = np.unique(np.array(reasons, object), return_inverse=True)
    reason_index = findings.reason_index.copy()
    reason_index[rows] = len(findings.reasons) + inverse
    return replace(findings, reasons=(*findings.reasons, *distinct_reasons), reason_index=reason_index)


def _describe_neighbor_ranges(given: Floats, neighbor_labels: Floats) -> Iterator[str]:
    """Yield the range of each row's neighbors' labels, if its own label is well outside it."""
    for label, low, high in zip(given, neighbor_labels.min(axis=1), neighbor_labels.max(axis=1), strict=True):
        limits = " to ".join(dict.fromkeys(to_text(round_for_display(limit)) for limit in (low, high)))
        is_near = abs(label - (low + high) / 2) <= high - low
        yield "" if is_near else f"{NEIGHBOR_COUNT} similar rows have {limits}."


def _describe_neighbor_classes(
    dataset: Dataset, given: Floats, suggested: Floats, neighbor_labels: Floats
) -> Iterator[str]:
    """Yield how many of each row's neighbors have its suggested class, if fewer have its given class."""
    counts, given_counts = ((neighbor_labels == each[:, None]).sum(axis=1) for each in (suggested, given))
    for name, count, given_count in zip(dataset.decode_labels(suggested), counts, given_counts, strict=True):
        is_evidence = count > max(given_count, 1)
        yield f"{count} of {NEIGHBOR_COUNT} similar rows are {quote_value(name)}." if is_evidence else ""


def _describe_typical_features(
    dataset: Dataset,
    encoder: BatchEncoder,
    batch: FeatureBatch,
    suggested: Floats,
    reference: FeatureBatch,
    reference_labels: Floats,
) -> Iterator[str]:
    """Yield the columns and words of each row that most favor its suggested class over its given class.

    With `m` a class's mean, a standardized value `x` has the log likelihood ratio of two unit normals,
    `(m_suggested - m_given) (x - (m_suggested + m_given) / 2)`, and a word has `log(m_suggested / m_given)`.
    """
    codes = reference_labels.astype(int)
    counts = np.bincount(codes, minlength=len(dataset.classes))
    averaging = sparse.csr_array(
        (1 / counts[codes], (codes, np.arange(len(codes)))), (len(counts), len(codes))
    )

    def compute_class_means(values: Matrix) -> tuple[Floats, Floats]:
        means = to_dense(averaging @ values)
        return means[suggested.astype(int)], means[batch.label.astype(int)]

    # The levels of a category are summed. Derived columns, such as principal components, have no name.
    names = np.array([name for name, _ in encoder.encoder.standardized_names], str)
    column_names = np.unique(names[names != ""])
    suggested_means, given_means = compute_class_means(reference.features.standardized)
    deviations = batch.features.standardized - (suggested_means + given_means) / 2
    column_ratios = ((suggested_means - given_means) * deviations) @ (names[:, None] == column_names)

    words = np.array([word for _, word in encoder.encoder.word_indices], str)
    word_columns = list(encoder.encoder.word_indices.values())
    suggested_means, given_means = compute_class_means(reference.features.sparse_inputs[:, word_columns] > 0)
    smoothing = len(counts) / len(codes)  # one row of an average class
    word_ratios = np.log((suggested_means + smoothing) / (given_means + smoothing))
    word_ratios *= to_dense(batch.features.sparse_inputs[:, word_columns] > 0)

    for index, name in enumerate(dataset.decode_labels(suggested)):
        parts = (
            _list_top_features("column", column_names, column_ratios[index]),
            _list_top_features("word", words, word_ratios[index]),
        )
        features = "; ".join(filter(None, parts))
        yield features and f"Typical of {quote_value(name)}: {features}."


def _list_top_features(noun: str, names: np.ndarray, log_ratios: Floats) -> str:
    """Return text such as "the words 'a' and 'b'" for the largest `log_ratios`; "" if all are small."""
    indices = np.flatnonzero(log_ratios > MIN_LOG_RATIO)
    selected = dict.fromkeys(names[indices[np.argsort(-log_ratios[indices])][:MAX_NAMED_FEATURES]].tolist())
    plural = "s" if len(selected) > 1 else ""
    return f"the {noun}{plural} {format_list(map(quote_value, selected))}" if selected else ""


def _describe_verified_rows(
    dataset: Dataset, encoder: BatchEncoder, batch: FeatureBatch, suggested: Floats, max_distances: Floats
) -> list[str]:
    """Name, for each row, the nearest verified row within its `max_distances` that had the same error."""
    rows, verdicts = dataset.verified
    corrected = np.flatnonzero(dataset.is_label_changed(verdicts, rows))[:MAX_DESCRIBED_ROWS]
    if not len(corrected):
        return [""] * len(batch)
    rows, verdicts = rows[corrected], verdicts[corrected]
    distances = compute_row_distances(batch, encoder.encode_batch(dataset, rows))
    distances[(batch.label[:, None] != dataset.given[rows]) | (suggested[:, None] != verdicts)] = np.inf
    return [
        f"It resembles id {to_text(row_id)}, which was corrected in the same way." if is_near else ""
        for row_id, is_near in zip(
            dataset.ids[rows[distances.argmin(axis=1)]].tolist(),
            distances.min(axis=1) <= max_distances,
            strict=True,
        )
    ]
