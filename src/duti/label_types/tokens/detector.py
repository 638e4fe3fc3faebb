"""The findings for sentences, from the posterior of their true tags."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl

from duti.data.dataset import Column, Dataset
from duti.findings import builder
from duti.findings.assessment import MIN_SUSPECT_PROBABILITY, Assessment, ModelSummary
from duti.findings.corrections import protect_evaluation_rows
from duti.findings.types import Findings, Pattern, Ruling
from duti.label_types.tokens.codec import TaggedSentence, TokenTagCodec
from duti.label_types.tokens.descriptions import describe_edits, describe_pattern
from duti.label_types.tokens.model.corpus import UNKNOWN, Corpus
from duti.label_types.tokens.model.posterior import TokenModel
from duti.label_types.tokens.patterns import SPAN_SCHEMA, TokenPattern, find_patterns, list_span_records
from duti.label_types.tokens.rulings import compose_rulings, find_label_edits
from duti.label_types.tokens.scores import SentenceScores, score_sentences
from duti.utils.arrays import Floats, Ints
from duti.utils.text import quote_value

log = logging.getLogger("duti")

MAX_SOURCES = 500  # a column with more levels has too few sentences in each to show a pattern
MAX_SOURCE_COLUMNS = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class TokenFindings(Findings):
    """Findings whose suggestions may be taggings that the dataset lacks."""

    codec: TokenTagCodec  # of `suggested`; its classes start with the dataset's
    token_probability: list[Floats]  # for each sentence, that each tag is wrong
    spans: pl.DataFrame  # with `SPAN_SCHEMA`


class TokenDetector:
    """The `Detector` for token tags. `sentences` are the training rows, then the outside trusted rows."""

    def __init__(
        self, codec: TokenTagCodec, sentences: Sequence[list[str]], vectors: Floats | None, seed: int
    ) -> None:
        self._codec, self._sentences, self._vectors, self._seed = codec, sentences, vectors, seed
        self._corpus = Corpus.from_sentences(sentences)
        self._model: TokenModel | None = None

    def compute_findings(
        self, dataset: Dataset, rulings: Sequence[Ruling] = (), codec: TokenTagCodec | None = None
    ) -> TokenFindings:
        """Return the findings for `dataset`. Pass its `codec` if verdicts have declared new tags."""
        codec = codec or cast(TokenTagCodec, self._codec.encode(dataset.classes.tolist())[0])
        columns = _select_source_columns(dataset)
        model = self._get_model(dataset, codec, columns)
        log.info("Scoring every token")
        true_tags = self._encode_tags(codec, dataset.trusted.rows, dataset.trusted.labels)
        scores = score_sentences(
            model, true_tags, dataset, codec, protect_evaluation_rows(dataset, rulings)[0]
        )
        records = (
            record
            for row, tags in enumerate(scores.given_tags)
            if tags
            for record in list_span_records(
                row,
                self._sentences[row],
                codec.scheme.find_spans(tags),
                scores.edits[row],
                scores.token_probability[row],
            )
        )
        spans = pl.DataFrame(list(records), SPAN_SCHEMA, orient="row")
        rows = np.array([row for row, tags in enumerate(scores.suggested_tags) if tags], int)
        suggested = np.full(dataset.row_count, np.nan)
        codec, suggested[rows] = codec.encode_sentences(
            [TaggedSentence(self._sentences[row], scores.suggested_tags[row]) for row in rows]
        )
        codec, rulings = compose_rulings(codec, dataset, rulings)
        dataset = replace(dataset, classes=codec.classes)
        findings = _build_findings(dataset, codec, scores, suggested, find_patterns(spans, columns), rulings)
        return TokenFindings(
            **vars(findings), codec=codec, token_probability=scores.token_probability, spans=spans
        )

    def find_nearest_neighbors(self, row: int, count: int) -> Ints:
        """Return no rows: the label of another sentence is no evidence on this one's."""
        return np.zeros(0, int)

    def _get_model(self, dataset: Dataset, codec: TokenTagCodec, columns: Sequence[Column]) -> TokenModel:
        """Return the model of the given tags. A verdict reuses it; an exclusion or a new tag does not."""
        given, model = self._encode_tags(codec, np.arange(dataset.row_count), dataset.given), self._model
        if model is None or model.scheme != codec.scheme or not np.array_equal(model.given, given):
            log.info("Learning the tags")
            groupings = [column.values + 1 for column in columns]
            self._model = model = TokenModel(
                self._corpus, codec.scheme, given, self._vectors, groupings, self._seed
            )
        return model

    def _encode_tags(self, codec: TokenTagCodec, rows: Ints, labels: Floats) -> Ints:
        """Return the tag code of every token, from the `labels` of `rows`, and `UNKNOWN` elsewhere."""
        codes, tag_codes = np.full(len(self._corpus.word_indices), UNKNOWN), codec.scheme.codes
        for row, label in zip(rows.tolist(), labels.tolist(), strict=True):
            tokens, tags = ([], []) if np.isnan(label) else codec.decode_sentence(label)
            # A stored verdict may have a tag that the table no longer has.
            if tokens == self._sentences[row] and tag_codes.keys() >= set(tags):
                start = self._corpus.index.starts[row]
                codes[start : start + len(tags)] = [tag_codes[tag] for tag in tags]
        return codes


def _select_source_columns(dataset: Dataset) -> list[Column]:
    """Return the categorical columns, such as the annotator, by which errors may differ."""
    columns = (column for column in dataset.columns if column.kind == "category")
    return [column for column in columns if len(column.levels) <= MAX_SOURCES][:MAX_SOURCE_COLUMNS]


def _build_findings(
    dataset: Dataset,
    codec: TokenTagCodec,
    scores: SentenceScores,
    suggested: Floats,
    patterns: Sequence[TokenPattern],
    rulings: Sequence[Ruling],
) -> Findings:
    """Return the findings, with reasons that name spans. `rulings` must come from `compose_rulings`."""
    all_rows = np.arange(dataset.row_count)
    change_probability, in_region = np.zeros((2, len(patterns), dataset.row_count), np.float32)
    for index, pattern in enumerate(patterns):
        edited = pattern.spans.filter("is_edited")
        np.maximum.at(change_probability[index], edited["row"].to_numpy(), edited["probability"].to_numpy())
        in_region[index, pattern.get_rows()] = 1
    assessment = Assessment(
        probability=scores.probability,
        suggested=suggested,
        flagged=scores.flagged,
        predicted=suggested,
        is_from_correction=np.zeros_like(scores.flagged),
        duplicate_key=all_rows,
        change_probability=change_probability,
        in_region=in_region > 0,
        restored=np.where(change_probability > 0, suggested, np.nan),
    )
    public_patterns = tuple(_build_pattern(pattern, dataset, codec) for pattern in patterns)
    summary = ModelSummary((), float(len(dataset.verified[0])), patterns=public_patterns)
    # A ruling settles a sentence only if it decides all of its flagged spans.
    deciding_rulings = []
    for ruling in rulings:
        is_decided = (
            ruling.labels == suggested[ruling.rows] if ruling.accepted else ~scores.flagged[ruling.rows]
        )
        deciding_rulings.append(
            replace(ruling, rows=ruling.rows[is_decided], labels=ruling.labels[is_decided])
        )
    findings = builder.build_findings(dataset, assessment, summary, deciding_rulings)

    reasons, reason_index = list(findings.reasons), findings.reason_index.copy()
    reasons[builder.AGREES] = "Agrees with how other sentences are tagged."
    reasons[builder.UNLABELED] = "No tags; the suggestion comes from the tokens."
    reasons[builder.DIFFERS] = "Several tags are uncertain, though none is likely to be wrong."
    is_suspect = (reason_index == builder.DIFFERS) & (scores.probability >= MIN_SUSPECT_PROBABILITY)
    for row in np.flatnonzero(is_suspect & (suggested != dataset.given)):
        edits = find_label_edits(codec, dataset.given[row], suggested[row])
        edits.sort(key=lambda edit: -scores.token_probability[row][edit.start : edit.end].max())
        reason_index[row] = len(reasons)
        reasons.append(describe_edits(edits, codec.decode_sentence(suggested[row]).tokens))
    return replace(findings, reasons=tuple(reasons), reason_index=reason_index)


def _build_pattern(pattern: TokenPattern, dataset: Dataset, codec: TokenTagCodec) -> Pattern:
    """Return the public form of `pattern`, with the verified sentences that support and contradict it."""
    trusted, no_rows = dataset.trusted, np.zeros(0, int)
    has_tags = ~np.isnan(trusted.labels)
    supporting, opposing = (
        np.flatnonzero(np.isin(trusted.rows, pattern.get_rows(is_edited)) & has_tags)
        for is_edited in (True, False)
    )
    condition = "" if pattern.column is None else f"{pattern.column} is {quote_value(pattern.level)}"
    return Pattern(
        *describe_pattern(
            pattern.edit_filter, pattern.rate, "span" if codec.scheme.has_spans else "token", condition
        ),
        lossy=True,  # the model chooses the spans, so the edits are estimates
        probability=pattern.compute_probability(
            np.isin(np.arange(dataset.row_count), trusted.rows[has_tags])
        ),
        rows=no_rows,
        region=no_rows,
        columns=(*filter(None, [pattern.column]), dataset.columns[0].name),
        supporting=supporting,
        opposing=opposing,
        tag=pattern.edit_filter.to_json(),
    )
