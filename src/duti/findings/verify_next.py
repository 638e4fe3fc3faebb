"""Chooses the rows whose verdicts would be most informative.

Three questions are open, and each has its own queue of rows: whether an uncertain pattern is a bug, whether
the labels that look like noise are wrong, and whether there are errors that look right. A few verdicts
settle most of a question, so a batch takes from the queues in turn.
"""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice, zip_longest

import numpy as np

from duti.findings.assessment import Assessment
from duti.findings.types import Pattern
from duti.utils.arrays import Floats, Ints, Mask

VERIFY_NEXT_COUNT = 40
MAX_ROWS_PER_PATTERN = 4  # two verdicts refute a pattern, and about three confirm it
MAX_UNCERTAIN_PROBABILITY = 0.99  # of a pattern
MIN_PATTERN_INFORMATION = 0.1


def select_rows_to_verify(
    assessment: Assessment, patterns: Sequence[Pattern], is_open: Mask, trusted_count: int
) -> Ints:
    """Return up to `VERIFY_NEXT_COUNT` open rows. Any prefix of them is a diverse batch.

    The turns continue from `trusted_count`, so that taking the first row after each verdict is diverse too.
    """
    candidates = np.flatnonzero(is_open)
    jitter = np.random.default_rng(0).random(len(is_open))[candidates]  # spreads the choice among near-ties
    uncertainty = np.sqrt(assessment.probability * (1 - assessment.probability))[candidates]
    pattern_tests = _generate_pattern_tests(assessment, patterns, candidates, jitter)
    uncertain = iter(_argsort_largest(uncertainty + 0.3 * jitter, VERIFY_NEXT_COUNT))
    random = iter(_argsort_largest(-jitter, VERIFY_NEXT_COUNT))

    turns, selected = [pattern_tests, pattern_tests, uncertain, random, uncertain], list[int]()
    for queue in islice(cycle(turns), trusted_count % len(turns), None):
        if len(selected) == min(VERIFY_NEXT_COUNT, len(candidates)):
            break
        selected += islice((index for index in queue if index not in selected), 1)
    return candidates[np.array(selected, int)]


def _generate_pattern_tests(
    assessment: Assessment, patterns: Sequence[Pattern], candidates: Ints, jitter: Floats
) -> Iterator[int]:
    """Yield indices into `candidates` that test each uncertain pattern in turn, the most probable first."""
    pairs = zip(patterns, assessment.change_probability, strict=True)
    queues = []
    for pattern, change_probability in sorted(pairs, key=lambda pair: -pair[0].probability):
        if pattern.probability < MAX_UNCERTAIN_PROBABILITY:
            # A verdict on a row that is suspect for another reason says little about the pattern.
            no_other_cause = 1 - assessment.probability + pattern.probability * change_probability
            information = (change_probability * no_other_cause)[candidates]
            indices = np.flatnonzero(information > MIN_PATTERN_INFORMATION)
            scores = information[indices] * (1 + 0.2 * jitter[indices])
            queues.append(indices[_argsort_largest(scores, MAX_ROWS_PER_PATTERN)])
    yield from (index for turn in zip_longest(*queues) for index in turn if index is not None)


def _argsort_largest(values: Floats, count: int) -> Ints:
    """Return the indices of the `count` largest values, largest first."""
    indices = np.argpartition(-values, count)[:count] if len(values) > count else np.arange(len(values))
    return indices[np.argsort(-values[indices], kind="stable")]
