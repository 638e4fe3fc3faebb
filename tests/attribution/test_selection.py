from types import SimpleNamespace

import numpy as np

from duti.attribution.selection import MIN_SUSPECT_PROBABILITY, compute_plausibility


def test_only_a_suspected_pattern_that_changes_nearly_all_its_rows_can_be_cited():
    complete, partial = (SimpleNamespace(rows=np.array(rows), probability=0.3) for rows in ([0, 1], [2, 3]))
    findings = SimpleNamespace(
        probability=np.array([0.3, 0.29, 0.1, 0.2, 0.3]), suspected=(complete, partial)
    )
    assert np.flatnonzero(compute_plausibility(findings) > MIN_SUSPECT_PROBABILITY).tolist() == [0, 1]
