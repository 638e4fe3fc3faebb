from itertools import permutations

import numpy as np
import pytest

from duti.workspace.decisions.agreement import PairAgreement, measure_agreement
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.verdicts import combine_verdicts

GIVEN_LABEL = "cat"


def make_verdict(reviewer, label, kind="verdict", **fields):
    return ResolvedDecision(
        kind, "", np.array([0]), [label], 0, reviewer=reviewer, keeps_label=label == GIVEN_LABEL, **fields
    )


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        ([("ana", "dog"), ("ben", "dog")], "dog"),
        ([("ana", "dog"), ("ben", None)], "dog"),
        ([("ana", "cat"), ("ben", None)], "disputed"),
        ([("ana", "dog"), ("ben", "dog"), ("cy", "cat")], "disputed"),
        ([("ana", None), ("ben", None, "exclude")], "disputed"),
        ([(None, "dog"), ("ben", "cat")], "disputed"),
        ([("ana", 1.5), ("ben", 1.51)], "disputed"),
    ],
)
def test_order_of_independent_verdicts_does_not_matter(verdicts, expected):
    for history in permutations(make_verdict(*arguments) for arguments in verdicts):
        combined = combine_verdicts(history)
        assert ("disputed" if combined.is_disputed else combined.labels[0]) == expected


def test_own_verdict_and_override_replace_but_a_model_does_not():
    ana, ben = make_verdict("ana", "cat"), make_verdict("ben", "dog")
    correction, override = make_verdict("ana", "dog"), make_verdict("cy", "fox", is_override=True)
    assert combine_verdicts([ana, ben, correction]).opinions == (ben, correction)
    assert combine_verdicts([ana, ben, override]) is override
    assert combine_verdicts([ana, make_verdict("gpt", "dog", is_model=True)]) is ana


def test_agreement_counts_only_independent_verdicts_of_people():
    ana, ben = make_verdict("ana", "cat"), make_verdict("ben", "dog")
    agreement = measure_agreement(
        [
            [ana, ben, make_verdict("ben", "cat", is_override=True)],
            [ana, make_verdict("ben", "cat"), make_verdict("cy", "cat")],
            [ana, make_verdict("ben", "cat", is_override=True)],
            [ana, make_verdict("gpt", "cat", is_model=True)],
            [ana, ana],
        ]
    )
    assert (agreement.row_count, agreement.agreed_count) == (2, 1)
    assert agreement.pairs[0] == PairAgreement(("ana", "ben"), 2, 1) and len(agreement.pairs) == 3
    assert measure_agreement([[ana]]) is None
