"""Classes were replaced deterministically: one by another, two swapped, or by any other mapping."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch
from duti.detect.changes.base import RELABEL_ADVICE, Change, ProposalContext
from duti.detect.changes.value_replacement import find_shared_true_label
from duti.detect.label_models.base import LabelDistribution
from duti.detect.label_models.classification import ClassDistribution
from duti.detect.likelihood import MappingLikelihood
from duti.detect.priors import PRIORS
from duti.findings.rules import sql
from duti.utils.arrays import Floats, Mask
from duti.utils.text import MAX_LISTED_ITEMS, format_list, quote_value

MAX_PROPOSED_PAIRS = 6
MAX_PROPOSED_SWAPS = 3
VERIFIED_WEIGHT = 20.0  # of a corrected row when pairs are ranked; any other row has weight 1
MIN_PAIR_EVIDENCE = 2.0  # nats from the given labels, to keep a pair that no verified row shows
NOISE_RATE = 0.01  # assumed rate of random label noise; it bounds the evidence from one label


@dataclass(frozen=True)
class ClassRemap(Change):
    """`c(g | t) = [g = m(t)]`, where `m` maps classes as `pairs` lists, and any other class to itself."""

    pairs: tuple[tuple[int, int], ...]  # (true class, given class)
    class_count: int

    @property
    def _class_map(self) -> np.ndarray:
        """The given class for each true class."""
        class_map = np.arange(self.class_count)
        class_map[[true for true, _ in self.pairs]] = [given for _, given in self.pairs]
        return class_map

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> MappingLikelihood:
        return MappingLikelihood(self._class_map, batch.label)

    def is_consistent_with(self, estimated_true: Floats, given: Floats) -> Mask:
        return self._class_map[estimated_true.astype(np.intp)] == given

    def restrict_to_evidence(self, context: ProposalContext, affected_fraction: float) -> "ClassRemap":
        """Drop each pair that no verified row shows and that adds little to the labels' likelihood."""
        true, given = context.corrected_true_labels, context.corrected_given_labels
        verified_pairs = set(zip(true.tolist(), given.tolist(), strict=True))
        remap = self
        while len(remap.pairs) > 1:
            evidence = remap._compute_pair_evidence(context, affected_fraction)
            evidence[[pair in verified_pairs for pair in remap.pairs]] = np.inf
            is_kept = evidence >= min(MIN_PAIR_EVIDENCE, evidence.max())
            if is_kept.all():
                break
            remap = ClassRemap(tuple(compress(remap.pairs, is_kept)), self.class_count)
        return self._select_pairs(remap.pairs)

    def restrict_to_examples(self, true: Floats, given: Floats) -> "ClassRemap":
        examples = set(zip(true.tolist(), given.tolist(), strict=True))
        return self._select_pairs(tuple(pair for pair in self.pairs if pair in examples))

    def _select_pairs(self, pairs: tuple[tuple[int, int], ...]) -> "ClassRemap":
        """Return a remap of `pairs` alone, or this one if `pairs` is empty.

        A cyclic shift of all classes is also kept intact if `pairs` are more than a sentence can list.
        """
        is_intact = len(pairs) in (0, len(self.pairs)) or (self._shift and len(pairs) > MAX_LISTED_ITEMS)
        return self if is_intact else ClassRemap(pairs, self.class_count)

    def _compute_pair_evidence(self, context: ProposalContext, affected_fraction: float) -> Floats:
        """Return the log likelihood that the region's given labels lose if each pair alone is dropped."""
        prediction, rows, labels = context.prediction, context.region_rows, context.given_labels
        assert isinstance(prediction, ClassDistribution)
        probabilities = prediction.probabilities[:, rows].astype(float)
        if_unchanged = probabilities[labels.astype(np.intp), np.arange(len(rows))]
        if_changed = (probabilities * (self._class_map[:, None] == labels)).sum(axis=0)
        likelihood = (
            affected_fraction * if_changed
            + (1 - affected_fraction) * if_unchanged
            + NOISE_RATE * prediction.compute_marginal(labels)
        )
        evidence = []
        for true, given in self.pairs:
            # Dropping the pair moves this fraction of a row's likelihood from label `given` to label `true`.
            moved = affected_fraction * probabilities[true] / likelihood
            evidence.append(-np.log1p(-moved[labels == given]).sum() - np.log1p(moved[labels == true]).sum())
        return np.array(evidence)

    @property
    def _shift(self) -> int:
        """The signed offset, if this is a cyclic shift of all class indices; otherwise 0."""
        half = self.class_count // 2
        offsets = {(given - true + half) % self.class_count - half for true, given in self.pairs}
        return offsets.pop() if len(offsets) == 1 and len(self.pairs) == self.class_count else 0

    @property
    def is_lossy(self) -> bool:
        return len(set(self._class_map)) < self.class_count

    @property
    def log_prior(self) -> float:
        """Each pair is uniform over the ordered pairs of classes. One pair determines a swap or a shift."""
        offsets = {(given - true) % self.class_count for true, given in self.pairs}
        is_swap_or_shift = not self.is_lossy and (len(self.pairs) == 2 or len(offsets) == 1)
        free_pair_count = 1 if is_swap_or_shift else len(self.pairs)
        return PRIORS.change_log_prior - free_pair_count * np.log(self.class_count * (self.class_count - 1))

    def to_sql(self, dataset: Dataset) -> str | None:
        if self.is_lossy:
            return None
        cases = " ".join(
            f"WHEN {sql.match_class(dataset, given)} THEN {sql.format_literal(dataset.classes[true])}"
            for true, given in self.pairs
        )
        return f"CASE {cases} ELSE {sql.quote_column(dataset, dataset.label_name)} END"

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        classes = dataset.classes
        names = [(quote_value(classes[true]), quote_value(classes[given])) for true, given in self.pairs]
        source, target = names[0]
        has_several_targets = len({given for _, given in names}) > 1
        if not self.is_lossy and len(names) == 2:
            return f"{source} and {target} were swapped", f"Swap {source} and {target} back in these rows."
        if len(names) > MAX_LISTED_ITEMS and has_several_targets:
            return self._summarize(names)
        clause = format_list(f"{true} was written as {given}" for true, given in names)
        if not self.is_lossy:
            inverses = format_list(f"{given} back to {true}" for true, given in names)
            return clause, f"Change {inverses} in these rows."
        if has_several_targets:
            return clause, RELABEL_ADVICE
        sources = format_list(true for true, _ in names)
        return (
            f"{sources} {'was' if len(names) == 1 else 'were'} written as {target}",
            f"The true labels are lost, as a {target} here may also be right. Label the {target} rows again; "
            "the suggestions are only estimates.",
        )

    def _summarize(self, names: list[tuple[str, str]]) -> tuple[str, str]:
        """Describe a remap with too many pairs to list. `names` holds the quoted classes of `pairs`."""
        clause = f"{len(names):,} classes were written as others"
        if self._shift:
            side = "after" if self._shift > 0 else "before"
            clause = f"every class was written as the one {abs(self._shift):,} {side} it in sorted order"
        examples = format_list(f"{true} as {given}" for true, given in names[:2])
        fix = "Change each class back in these rows, as the suggestions do."
        return f"{clause}, such as {examples}", RELABEL_ADVICE if self.is_lossy else fix


def propose_changes(context: ProposalContext) -> Iterator[ClassRemap]:
    """Yield single pairs, swaps, a cyclic shift, a full mapping and a merge, from the top-ranked pairs."""
    class_count = len(context.sample.classes)
    if not class_count:
        return
    ranked_pairs = _rank_class_pairs(context)
    if class_count > 2:
        pairs = [(true, given) for true, given in ranked_pairs if true != given][:MAX_PROPOSED_PAIRS]
    else:
        pairs = [(0, 1), (1, 0)]
    singles = [[pair] for pair in pairs]
    swaps = [[(true, given), (given, true)] for true, given in pairs[:MAX_PROPOSED_SWAPS]]
    shifts = [
        [(index, (index + given - true) % class_count) for index in range(class_count)]
        for true, given in pairs[:1]
    ]
    # Each true class is mapped to its top-ranked given class.
    full_mapping = [(true, given) for true, given in dict(reversed(ranked_pairs)).items() if true != given]
    merges = [[pairs[0], pair] for pair in pairs[1:] if pair[1] == pairs[0][1]]
    # Where verified rows show that a given class replaces one true class, no other is mapped to it.
    sources = {given: find_shared_true_label(context, given) for given in set(context.corrected_given_labels)}
    for mapping in filter(None, [*singles, *swaps, *shifts, full_mapping, *merges[:1]]):
        if all(sources.get(given) in (None, true) for true, given in mapping):
            yield ClassRemap(tuple(sorted(mapping)), class_count)


def _rank_class_pairs(context: ProposalContext) -> list[tuple[int, int]]:
    """Return the region's (true, given) pairs, by descending count times fraction of the true class.

    Every labeled row counts with its predicted class as the true one, and corrected rows count again.
    """
    class_count = len(context.sample.classes)
    true = np.concatenate([context.corrected_true_labels, context.predicted_labels]).astype(int)
    given = np.concatenate([context.corrected_given_labels, context.given_labels]).astype(int)
    weights = np.where(np.arange(len(true)) < len(context.corrected_rows), VERIFIED_WEIGHT, 1)
    pair_codes, inverse = np.unique(true * class_count + given, return_inverse=True)
    sources, targets = np.divmod(pair_codes, class_count)
    counts = np.bincount(inverse, weights)
    fractions = counts / (np.bincount(sources, counts)[sources] + 5)
    order = np.argsort(-counts * fractions, kind="stable")
    return [(int(sources[index]), int(targets[index])) for index in order]
