"""The label model for images, on simulated vectors."""

from dataclasses import replace

import numpy as np

from duti.data.table import load_table
from duti.detect.detector import AutoDetector

ROW_COUNT, CLASS_COUNT, DIMENSION_COUNT = 600, 3, 210


def simulate_vectors(separation):
    rng = np.random.default_rng(0)
    truth, centers = np.arange(ROW_COUNT) % CLASS_COUNT, rng.normal(size=(CLASS_COUNT, DIMENSION_COUNT))
    return separation * centers[truth] + rng.normal(size=(ROW_COUNT, DIMENSION_COUNT)), truth


def compute_flags(vectors, given, is_image=True):
    dataset = load_table(vectors, given).dataset
    dataset = replace(dataset, columns=(replace(dataset.columns[0], is_image=is_image),))
    return AutoDetector(dataset).compute_findings(dataset).flagged


def test_frequent_confusion_of_two_classes_is_flagged_without_trusted_rows():
    vectors, truth = simulate_vectors(separation=0.6)
    given = np.where((truth == 0) & (np.random.default_rng(1).random(ROW_COUNT) < 0.45), 1, truth)
    assert (compute_flags(vectors, given) != (given != truth)).sum() <= 5


def test_correct_labels_of_separate_classes_are_not_flagged():
    assert not compute_flags(*simulate_vectors(separation=0.6)).any()


def test_overlapping_classes_keep_the_general_model():
    vectors, truth = simulate_vectors(separation=0.12)
    flags = compute_flags(vectors, truth)
    assert flags.sum() <= 2 and np.array_equal(flags, compute_flags(vectors, truth, is_image=False))
