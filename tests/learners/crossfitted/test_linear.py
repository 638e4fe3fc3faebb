import numpy as np
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from duti.learners.crossfitted.linear import fit_linear_discriminants

rng = np.random.default_rng(0)
LABELS = rng.choice(3, 600, p=[0.6, 0.3, 0.1])
POINTS = rng.normal(size=(600, 3)) @ (np.eye(3) + 0.2) + 2 * np.eye(3)[LABELS]
COLUMNS = np.vstack([POINTS.T, np.ones(600)])


def test_discriminants_match_scikit_learn_for_each_head():
    head_masks = np.arange(600) % 2 == np.arange(2)[:, None]
    for theta, rows in zip(
        fit_linear_discriminants(COLUMNS, LABELS, head_masks.astype(float), 3), head_masks, strict=True
    ):
        expected = LinearDiscriminantAnalysis().fit(POINTS[rows], LABELS[rows]).predict_proba(POINTS)
        np.testing.assert_allclose(softmax(theta @ COLUMNS, axis=0).T, expected, atol=0.03)


def test_discriminant_weights_act_as_row_repeats():
    repeat_counts = np.arange(600) % 3
    rows = np.repeat(np.arange(600), repeat_counts)
    repeated = fit_linear_discriminants(COLUMNS[:, rows], LABELS[rows], np.ones((1, len(rows))), 3)
    np.testing.assert_allclose(
        fit_linear_discriminants(COLUMNS, LABELS, 1.0 * repeat_counts[None], 3), repeated, atol=1e-5
    )


def test_discriminants_never_predict_empty_class():
    theta = fit_linear_discriminants(COLUMNS, LABELS, np.ones((1, 600)), 4)[0]
    assert softmax(theta @ COLUMNS, axis=0)[3].max() < 1e-6


def test_discriminants_separate_zero_variance_classes():
    columns = np.vstack([LABELS, LABELS, np.ones(600)])
    theta = fit_linear_discriminants(columns, LABELS, np.ones((1, 600)), 3)[0]
    assert np.array_equal((theta @ columns).argmax(axis=0), LABELS)
