"""The result of `duti.debug` on a table of votes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from duti.findings.types import Findings
from duti.io.series import to_series
from duti.label_types.votes.annotator_table import AnnotatorErrors, build_annotator_table
from duti.label_types.votes.detector import ScoredVotes, VoteDetector
from duti.label_types.votes.metrics import (
    compute_annotator_metrics,
    compute_krippendorff_alpha,
    compute_majority_labels,
    compute_ordinal_alpha,
)
from duti.report.leakage import Items
from duti.report.tables import ExtraTable, decode_labels
from duti.result import Result
from duti.utils.arrays import Floats, Mask
from duti.utils.parsing.numbers import is_integral
from duti.utils.text import format_count

if TYPE_CHECKING:
    from duti.audit.audit import Audit

CONSENSUS_FILE = "consensus.csv"
PROBABILITY_DECIMALS = 4  # in the files of `extra_tables`


@dataclass(frozen=True, eq=False, repr=False)
class VoteResult(Result):
    """The result of `duti.debug` with `annotator`: a `Result` in which each row is one vote.

    `probability` is the probability that each vote is wrong, and `suggested` is its item's consensus. A
    trusted label on one vote verifies every vote on that item. Data frames are of the input's kind.

    Attributes
    ----------
    consensus : DataFrame
        The estimated true label of each item.
    annotators : DataFrame
        The accuracy of each annotator.
    vote_next : DataFrame
        The items that would gain most from another vote.
    agreement : float
        Krippendorff's alpha.
    ordinal_agreement : float
        The same with the ordinal metric, for ratings.
    tolerance : float
        The largest absolute error at which a numeric vote counts as correct.

    Examples
    --------
    >>> import duti
    >>> truth = ["cat", "dog"] * 20
    >>> votes = pl.DataFrame({"ann": truth, "bob": truth, "cy": ["dog"] * 8 + truth[8:]})
    >>> result = duti.debug(votes, annotator=["ann", "bob", "cy"])
    >>> result.consensus["label"].to_list() == truth
    True
    >>> result.annotators["annotator"][0]
    'cy'
    >>> sorted(result.vote_next["id"][:4])
    [0, 2, 4, 6]
    >>> round(result.agreement, 2), result.tolerance
    (0.87, 0.0)
    >>> len(result.audit(30).ids)
    30
    """

    detector: VoteDetector

    def __post_init__(self) -> None:
        """Extend each trusted label to all the votes on its item, then compute the findings."""
        vote_index, dataset = self.detector.vote_index, self.table.dataset
        gold = vote_index.get_gold_labels(dataset.trusted)[vote_index.item]
        rows = np.setdiff1d(np.flatnonzero(~np.isnan(gold)), dataset.excluded, assume_unique=True)
        table = self.table.with_verified_labels(rows, gold[rows]).with_model_rows(dataset.model_rows)
        object.__setattr__(self, "table", table)
        super().__post_init__()

    @property
    def consensus(self) -> Any:
        """The estimated true label of each item.

        Returns
        -------
        DataFrame
            One row per item: `id`, `label`, the `probability` that this label is correct, and the number of
            `votes`. For an item with neither a vote nor a trusted label, `label` and `probability` are null.
        """
        return self.table.to_input_format(self.build_consensus_frame())

    @property
    def annotators(self) -> Any:
        """The accuracy of each annotator.

        Returns
        -------
        DataFrame
            One row per `annotator`, least accurate first: the number of `votes`, the `accuracy` with a 90%
            interval from `low` to `high`, the number of `gold_votes`, and how many of those are correct
            (`gold_right`). For regression also the mean residual (`bias`) and the mean absolute `error`,
            against the consensus.
        """
        return self.table.to_input_format(self.build_annotators_frame())

    @property
    def vote_next(self) -> Any:
        """The items that would gain most from another vote.

        Returns
        -------
        DataFrame
            The rows of `consensus` without a trusted label, in descending order of
            `(1 - probability) / sqrt(votes + 1)`: another vote has more effect on an item with fewer votes.
        """
        non_gold_count = np.isnan(self._scored_votes.votes.gold).sum()
        return self.table.to_input_format(self._sort_by_vote_priority().head(non_gold_count))

    @property
    def agreement(self) -> float:
        """Krippendorff's alpha: nominal for classification, interval for regression.

        Returns
        -------
        float
            1 if the annotators always agree, and 0 if they agree only by chance. NaN if no item has two
            votes, or if all the votes on such items are equal.
        """
        return compute_krippendorff_alpha(self._scored_votes.votes, self._is_regression)

    @property
    def ordinal_agreement(self) -> float:
        """Krippendorff's alpha with the ordinal metric, under which close ratings disagree less.

        Returns
        -------
        float
            On the scale of `agreement`. NaN where that is, and if any class is not a number.
        """
        names = pl.Series([str(name) for name in self.table.dataset.classes], dtype=pl.String)
        class_values = None if self._is_regression else names.cast(pl.Float64, strict=False).to_numpy()
        return compute_ordinal_alpha(self._scored_votes.votes, class_values)

    @property
    def tolerance(self) -> float:
        """The largest distance from an item's true label at which a numeric vote counts as correct.

        Returns
        -------
        float
            Half the standard deviation of the consensus labels, to two significant digits; 0 for classes.
        """
        return self._scored_votes.consensus.tolerance

    def to_polars(self) -> pl.DataFrame:
        """Return the findings as a polars frame, most suspect vote first.

        Returns
        -------
        polars.DataFrame
            The columns of `Result.to_polars`, and `annotator`, since all the votes on an item share its id.
        """
        vote_index = self.detector.vote_index
        names = to_series([*vote_index.annotator_names, None])  # the index -1 selects None
        return (
            super()
            .to_polars()
            .with_columns(annotator=names.gather(vote_index.annotator[np.argsort(self.rank)]))
        )

    def audit(self, n: int = 200, seed: int = 0, *, split: str | None = None, compare: Any = None) -> "Audit":
        """Draw a random sample of items, to estimate how many votes and consensus labels are wrong.

        Parameters
        ----------
        n : int, default=200
            The number of items to draw.
        seed : int, default=0
            The seed of the random draw.
        split, compare
            As in `Result.audit`. Models cannot be compared on votes.

        Returns
        -------
        Audit
            The sample, with one row per item. Pass the items' true labels to its `estimate` method.
        """
        from duti.audit.audit import Audit
        from duti.audit.scope import SPLIT_KEY, check_comparable, find_split_rows
        from duti.label_types.votes.audit import VoteAuditor, draw_item_sample

        consensus = self._scored_votes.consensus
        given, corrected = self.table.dataset.given, self.compute_corrected_labels()
        if compare is not None:
            check_comparable(self.table)
        is_in_split = find_split_rows(self._get_items().dataset, split)[self.detector.vote_index.item]
        rows = np.flatnonzero(~np.isnan(given) & is_in_split)  # includes repeated votes, as the report does
        labels = np.array([given, np.where(np.isnan(corrected), given, corrected)])[:, rows]
        item = self.detector.vote_index.item[rows]
        error_probability = (1 - consensus.probability).clip(0, 1)
        error_probability[~np.isnan(self._human_gold)] = np.nan
        sampled_items, design = draw_item_sample(
            item, labels, self._consensus_labels, error_probability, consensus.tolerance, n, seed
        )
        first_rows = self.detector.vote_index.first_rows[sampled_items]
        design = replace(
            design,
            rows=first_rows.tolist(),
            given=given[first_rows].tolist(),
            corrected=corrected[first_rows].tolist(),
            details=design.details | ({SPLIT_KEY: split} if split else {}),
        )
        return Audit(self.table, corrected, design, VoteAuditor())

    @property
    def extra_tables(self) -> tuple[ExtraTable, ...]:
        """The consensus and annotator tables, for the report and the output directory."""
        items, annotators = self._sort_by_vote_priority(), self._annotator_metrics
        expected_errors = (1 - items["probability"]).sum()
        item_caption = (
            f"The consensus is expected to be wrong for about {expected_errors:,.0f} of "
            f"{format_count(len(items), 'item')}. Those most in need of another vote are listed first."
        )
        if unlabeled_count := items["label"].null_count():
            item_caption += f" No vote, and therefore no label: {format_count(unlabeled_count, 'item')}."
        annotator_caption = ""
        if not np.isnan(alpha := self.agreement):
            annotator_caption += f" Their agreement (Krippendorff's alpha) is {alpha:.2f}."
        # With two classes, the ordinal metric equals the nominal one.
        if len(self.table.dataset.classes) != 2 and not np.isnan(alpha := self.ordinal_agreement):
            annotator_caption += f" If the labels are ordered, like ratings, it is {alpha:.2f}."
        items = items.with_columns(pl.col("probability").round(PROBABILITY_DECIMALS))
        annotators = annotators.with_columns(pl.col("accuracy", "low", "high").round(PROBABILITY_DECIMALS))
        scores, format_label = self._scored_votes, self.table.label_formatter.format_label
        errors = AnnotatorErrors(scores.votes, scores.consensus, self._is_regression, format_label)
        return (
            ExtraTable(CONSENSUS_FILE, "Items", item_caption, items),
            build_annotator_table(annotators, errors, annotator_caption),
            *super().extra_tables,
        )

    @cached_property
    def review_findings(self) -> Findings:
        """The findings with each item's consensus on its first row, and its other rows settled."""
        from duti.label_types.votes.cards import build_item_findings

        return build_item_findings(self)

    def build_consensus_frame(self) -> pl.DataFrame:
        """Return `consensus` as a polars frame, whatever the kind of the input."""
        dataset, votes, consensus = self.table.dataset, self._scored_votes.votes, self._scored_votes.consensus
        nan_if_unlabeled = np.where((votes.item_vote_counts == 0) & np.isnan(votes.gold), np.nan, 0)
        labels = decode_labels(dataset, self._consensus_labels + nan_if_unlabeled)
        has_integer_votes = self._is_regression and self.table.label_formatter.decimals == 0
        if has_integer_votes and is_integral(self._consensus_labels):
            labels = labels.cast(pl.Int64)
        # Where the majority overrides the model's choice, the complement bounds its probability.
        is_overridden = (self._consensus_labels != consensus.label) & (not self._is_regression)
        probability = consensus.probability
        probability = np.where(is_overridden, np.minimum(probability, 1 - probability), probability)
        columns = {
            "id": to_series(dataset.ids[self.detector.vote_index.first_rows]),
            "label": labels,
            "probability": pl.Series(probability + nan_if_unlabeled, nan_to_null=True),
            "votes": votes.item_vote_counts,
        }
        return pl.DataFrame(columns)

    def build_annotators_frame(self) -> pl.DataFrame:
        """Return `annotators` as a polars frame, whatever the kind of the input."""
        return self._annotator_metrics.sort("accuracy", maintain_order=True)

    @cached_property
    def _annotator_metrics(self) -> pl.DataFrame:
        scores = self._scored_votes
        metrics = compute_annotator_metrics(scores.votes, scores.consensus, self._is_regression)
        return pl.DataFrame({"annotator": to_series(self.detector.vote_index.annotator_names), **metrics})

    def select_item_columns(self) -> pl.DataFrame:
        """Return one row per item, with the input columns that are constant within every item."""
        vote_index, frame = self.detector.vote_index, self.table.inputs.train.frame
        excluded_names = {vote_index.annotator_column, self.table.dataset.label_name}
        item_first_rows = vote_index.first_rows[vote_index.item]
        columns = (c for c in frame if c.name not in excluded_names and c.equals(c[item_first_rows]))
        return pl.DataFrame([column[vote_index.first_rows] for column in columns])

    def _get_items(self) -> Items:
        vote_index = self.detector.vote_index
        return Items(
            vote_index.build_item_dataset(self.table.dataset, self._consensus_labels), vote_index.first_rows
        )

    def _sort_by_vote_priority(self) -> pl.DataFrame:
        """Return the consensus frame in the order of `vote_next`, with the gold items last."""
        priority = (1 - pl.col("probability").fill_null(0)) / (pl.col("votes") + 1).sqrt()
        sort_keys = [pl.Series(np.isnan(self._scored_votes.votes.gold)), priority]
        return self.build_consensus_frame().sort(sort_keys, descending=True, maintain_order=True)

    @cached_property
    def is_evaluation_item(self) -> Mask:
        """Whether each item is in an evaluation split, where its label is the majority's and no model's."""
        return np.bincount(self.detector.vote_index.item, self.table.dataset.is_evaluation) > 0

    @cached_property
    def _human_gold(self) -> Floats:
        """Each item's trusted label, or NaN if no person gave one."""
        return self.detector.vote_index.get_gold_labels(self.table.dataset.human_trusted)

    @cached_property
    def _scored_votes(self) -> ScoredVotes:
        return self.detector.score_votes(self.table.dataset)

    @cached_property
    def _consensus_labels(self) -> Floats:
        """Each item's encoded label. A number is rounded to the precision of the votes, unless it is gold."""
        labels, gold = self._scored_votes.consensus.label, self._scored_votes.votes.gold
        if (is_counted := self.is_evaluation_item & np.isnan(self._human_gold)).any():
            counted = compute_majority_labels(self._scored_votes.votes, labels, self._is_regression)
            labels, gold = np.where(is_counted, counted, labels), np.where(is_counted, np.nan, gold)
        if not self._is_regression:
            return labels
        return np.where(np.isnan(gold), self.table.label_formatter.round_labels(labels), gold)

    @property
    def _is_regression(self) -> bool:
        return self.table.dataset.task == "regression"
