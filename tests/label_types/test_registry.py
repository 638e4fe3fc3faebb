"""What holds for every label type: the capability check, lazy imports, groups and the `Detector` protocol."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import duti
from duti.data.features.batch_encoder import BatchEncoder
from duti.data.table import load_table
from duti.label_types.arguments import DebugArguments
from duti.label_types.capabilities import check_capabilities

VOTES, TAGS = {"annotator": "worker"}, {"label": ["sport", "urgent"]}


@pytest.mark.parametrize(
    ("overrides", "operations", "message"),
    [
        (VOTES | {"predictions": [], "method": "paper"}, [], "Votes take no predictions.* method"),
        (VOTES | TAGS, [], "Votes take no tags"),
        (VOTES, ["pattern"], "--pattern"),
        (VOTES | {"is_partitioned": True}, [], "Votes cannot be checked on Dask"),
        (TAGS | {"task": "regression"}, [], "'regression' does not apply to tags"),
        (TAGS, ["export"], "Tags cannot be exported"),
        ({"method": "paper", "predictions": "p.npy"}, [], "own learner.* predictions"),
        ({"is_partitioned": True}, ["audit"], "Dask cannot be audited"),
    ],
)
def test_unsupported_option_is_named(overrides, operations, message):
    arguments = DebugArguments(**{"train": "t.csv", "label": "y"} | overrides)
    with pytest.raises(duti.DutiError, match=message):
        check_capabilities(arguments, *operations)


def test_review_imports_no_model_before_its_first_row():
    program = "import sys, duti.review.server, duti.review.session; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "duti.label_types.registry" in modules
    assert not [name for name in modules if name.endswith(".detector") or name in ("sklearn", "lightgbm")]


def test_rows_of_a_group_share_a_fold():
    frame = pl.DataFrame({"item": np.arange(120) % 40, "x": np.arange(120) ** 0.5, "y": ["a", "b"] * 60})
    dataset = load_table(frame, "y", id="item", is_grouped=True).dataset
    folds = BatchEncoder(dataset, 5, seed=0).encode_batch(dataset, np.arange(120)).fold.reshape(3, 40)
    assert (folds == folds[0]).all()
    assert len(np.unique(folds)) == 5
    assert dataset.expand_to_groups(np.array([41])).tolist() == [1, 41, 81]


def test_tag_detector_computes_findings_from_a_dataset():
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    sport = (x > 0) & (x < x.max())
    result = duti.debug(pl.DataFrame({"x": x, "y": y, "sport": sport, "urgent": y > 0}), **TAGS)
    findings = result.detector.compute_findings(result.table.dataset)
    assert findings.rank[x.argmax()] == 1
    np.testing.assert_array_equal(findings.suggested, result.findings.suggested)
