import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from scipy.stats import zscore

from duti.data.dataset import SECONDS_PER_DAY, Column
from duti.data.features.encoder import (
    MAX_DENSE_COLUMNS,
    MAX_DENSE_LEVELS,
    MAX_Z_SCORE,
    FeatureEncoder,
)

ROW_COUNT = 300
rng = np.random.default_rng(0)
NORMAL = rng.normal(size=ROW_COUNT)
NOTES = np.array(
    [" ".join(rng.choice(["red", "hat", "old", "cap", "tin"], 3)) for _ in range(ROW_COUNT)], object
)
COLUMNS = [
    Column("size", "number", np.where(NORMAL > 1, np.nan, NORMAL)),
    Column("day", "date", SECONDS_PER_DAY * rng.integers(900, size=ROW_COUNT)),
    Column("town", "category", (np.arange(ROW_COUNT) % 61 - 1).astype(np.int32), tuple(map(str, range(60)))),
    Column("note", "text", NOTES),
    Column("narrow", "vector", rng.normal(size=(ROW_COUNT, 3)).astype(np.float32)),
    Column("scattered", "vector", sparse.random_array((ROW_COUNT, 250), density=0.05, format="csr", rng=0)),
    Column("shop", "category", rng.integers(2, size=ROW_COUNT, dtype=np.int32), ("east", "west")),
]


def fit_and_encode(*columns):
    encoder = FeatureEncoder(columns, ROW_COUNT, np.random.default_rng(0))
    return encoder, encoder(columns, ROW_COUNT)


def encode_numbers(values):
    return fit_and_encode(Column("x", "number", values))[1]


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e300, 0), (1e-300, 0), (1, 1e9)])
def test_standardized_equals_z_scores_in_any_unit(unit, offset):
    np.testing.assert_allclose(
        encode_numbers(NORMAL * unit + offset).standardized[:, 0], zscore(NORMAL), atol=1e-4
    )


def test_outlier_does_not_compress_other_values():
    features = encode_numbers(np.r_[1e9, NORMAL[1:]])
    assert (
        np.abs(features.standardized).max() <= MAX_Z_SCORE
        and len(np.unique(features.tree_inputs)) == ROW_COUNT
    )
    assert features.covariates[1:].std(axis=0).max() > 0.1


def test_heavy_tailed_column_gets_asinh_covariate():
    covariates = encode_numbers(np.exp(2 * NORMAL)).covariates
    linear_correlation, asinh_correlation = np.corrcoef(NORMAL, covariates.T)[0, 1:]
    assert asinh_correlation > linear_correlation + 0.2 and encode_numbers(NORMAL).covariates.shape[1] == 1


def test_missing_values_are_nan_for_trees_and_indicators_in_covariates():
    features, is_missing = fit_and_encode(COLUMNS[0])[1], NORMAL > 1
    assert np.array_equal(np.isnan(features.tree_inputs[:, 0]), is_missing) and np.array_equal(
        features.covariates[:, -1], is_missing
    )


def test_date_encoding_includes_weekday():
    tree_inputs, weekday = fit_and_encode(COLUMNS[1])[1].tree_inputs, COLUMNS[1].values / SECONDS_PER_DAY % 7
    assert max(
        np.corrcoef(column, weekday)[0, 1] for column in tree_inputs.T if column.std()
    ) == pytest.approx(1)


def test_every_repeated_level_has_one_column_dense_or_sparse():
    features, codes = fit_and_encode(COLUMNS[2])[1], COLUMNS[2].values
    one_hot = np.hstack([features.covariates, features.sparse_inputs.toarray()]) > 0
    assert features.covariates.shape[1] == MAX_DENSE_LEVELS
    assert np.array_equal(one_hot @ one_hot.T, (codes[:, None] == codes) & (codes >= 0))


def test_non_predictive_column_is_excluded():
    features = fit_and_encode(
        COLUMNS[0], Column("row", "number", np.arange(ROW_COUNT * 1.0), predictive=False)
    )[1]
    assert np.array_equal(features.covariates, fit_and_encode(COLUMNS[0])[1].covariates)


def test_names_and_indices_match_matrix_columns():
    encoder, features = fit_and_encode(*COLUMNS)
    assert len(encoder.standardized_names) == features.standardized.shape[1]
    west = features.standardized[:, encoder.standardized_names.index(("shop", "west"))]
    assert np.array_equal(west > 0, COLUMNS[-1].values == 1)
    red = features.sparse_inputs.toarray()[:, encoder.word_indices["note", "red"]]
    assert (red > 0).tolist() == ["red" in note for note in NOTES]
    assert [len(np.unique(features.tree_inputs[:, index])) for index in encoder.categorical_indices] == [
        61,
        2,
    ]


def test_encoding_is_independent_of_batch():
    (encoder, features), rows = fit_and_encode(*COLUMNS), np.array([17])
    alone, in_batch = encoder([column.take(rows) for column in COLUMNS], 1), features.take(rows)
    for name in ("standardized", "covariates", "tree_inputs"):
        assert getattr(alone, name).dtype == np.float32
        np.testing.assert_allclose(getattr(alone, name), getattr(in_batch, name), atol=1e-4)
    np.testing.assert_allclose(alone.sparse_inputs.toarray(), in_batch.sparse_inputs.toarray(), atol=1e-6)


def test_projection_of_wide_vector_preserves_distances():
    rng = np.random.default_rng(1)
    matrix = (5 + rng.normal(size=(ROW_COUNT, 6)) @ rng.normal(size=(6, MAX_DENSE_COLUMNS + 50))).astype(
        np.float32
    )
    standardized = fit_and_encode(Column("vector", "vector", matrix))[1].standardized
    assert standardized.shape[1] == 6 and np.corrcoef(pdist(standardized), pdist(matrix))[0, 1] > 0.999
