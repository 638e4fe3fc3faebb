from dataclasses import replace

import numpy as np
import pytest

from duti.data.dataset import Dataset, TrustedRows
from duti.findings.corrections import compute_corrections, create_ruling
from duti.findings.types import Ruling

NAN = float("nan")


def make_dataset(given, verdicts):
    trusted = TrustedRows(np.array(list(verdicts), int), np.array(list(verdicts.values()), float))
    return Dataset("regression", "y", (), np.array(given, float), np.zeros(0), np.arange(len(given)), trusted)


def make_ruling(rows, label, accepted=True):
    return Ruling("the bug", accepted, np.array(rows), np.full(len(rows), float(label)))


def to_dict(corrections):
    labels = [None if np.isnan(label) else label for label in corrections.labels]
    return dict(zip(corrections.rows.tolist(), zip(labels, corrections.reasons, strict=True), strict=True))


def test_verdict_overrides_ruling_and_ruling_overrides_flag(make_findings):
    dataset = make_dataset([0, 0, 0, 0, 0], {0: 1, 1: 0})
    flagged = make_findings([1, 1, 1, 1, 0], suggested=[3] * 5)
    assert to_dict(compute_corrections(dataset, [make_ruling([0, 1, 2], 2)], flagged)) == {
        0: (1, "verdict"),
        2: (2, "accepted pattern: the bug"),
        3: (3, "flagged"),
    }


def test_rejected_patterns_and_outside_rows_change_nothing():
    assert (
        to_dict(compute_corrections(make_dataset([0, NAN], {2: 5}), [make_ruling([0], 2, accepted=False)]))
        == {}
    )


def test_a_verdict_fills_a_missing_label():
    assert to_dict(compute_corrections(make_dataset([NAN, NAN], {0: 4, 1: NAN}), [])) == {0: (4, "verdict")}


@pytest.mark.parametrize(
    ("probability", "suggested", "expected"),
    [(None, 0, (None, "wrong but unknown")), (1, 7, (7, "flagged")), (1, 0, (None, "wrong but unknown"))],
)
def test_wrong_but_unknown_is_emptied_unless_a_flag_is_taken(make_findings, probability, suggested, expected):
    accepted = probability and make_findings([probability], [suggested])
    assert to_dict(compute_corrections(make_dataset([0], {0: NAN}), [make_ruling([0], 2)], accepted)) == {
        0: expected
    }


@pytest.fixture
def mixed_findings(make_findings):
    """Rows 0-1 are in a reversible pattern and 2-4 in a lossy one, 5 is random noise, and 6 is correct."""
    findings = make_findings(
        [1, 1, 1, 0.8, 0.3, 0.9, 0.1], [5] * 7, [(np.arange(2), ()), (np.arange(2, 5), ())]
    )
    reversible, lossy = findings.patterns
    lossy = replace(lossy, lossy=True, description="Lost.")
    return replace(findings, patterns=(reversible, lossy), flagged=np.isin(np.arange(7), [0, 1, 2, 5]))


def test_accepting_a_lossy_pattern_changes_only_its_flagged_rows(mixed_findings):
    accepted, rejected = (
        create_ruling(mixed_findings.patterns[1], mixed_findings, choice) for choice in (True, False)
    )
    assert to_dict(compute_corrections(make_dataset([0] * 7, {}), [accepted])) == {
        2: (5, "estimate from accepted pattern: Lost.")
    }
    assert rejected.rows.tolist() == [2, 3, 4] and accepted.description == rejected.description == "Lost."


@pytest.mark.parametrize("source", ["flags", "rulings", "nothing"])
def test_doubtful_labels_get_no_estimate(mixed_findings, source):
    rulings = [
        create_ruling(pattern, mixed_findings, True)
        for pattern in mixed_findings.patterns
        if source == "rulings"
    ]
    corrections = compute_corrections(
        make_dataset([0] * 7, {0: 4, 6: NAN}), rulings, mixed_findings, "blank", source == "flags"
    )
    labels = {row: label for row, (label, _) in to_dict(corrections).items()}
    assert labels == {0: 4, 1: None if source == "nothing" else 5, 2: None, 3: None, 5: None, 6: None}
    assert not len(corrections.dropped_rows)


def test_drop_keeps_confirmed_and_unlabeled_rows(mixed_findings):
    corrections = compute_corrections(
        make_dataset([0, 0, 0, NAN, 0, 0, 0], {2: 0, 6: NAN}), [], mixed_findings, "drop"
    )
    assert corrections.dropped_rows.tolist() == [5, 6]
    assert corrections.reasons == [
        "flagged",
        "flagged",
        "row dropped: doubtful",
        "row dropped: wrong but unknown",
    ]
