import numpy as np

from duti.findings.assessment import Assessment
from duti.findings.types import Pattern
from duti.findings.verify_next import select_rows_to_verify

ROW_COUNT = 1000
PATTERN_ROWS, UNCERTAIN_ROWS = np.arange(100), np.arange(100, 150)


def select_rows(trusted_count=0, is_open=None):
    """Select rows from a table with one suspected pattern and some uncertain labels."""
    all_rows, empty = np.arange(ROW_COUNT), np.zeros(0, int)
    in_pattern, zeros = np.isin(all_rows, PATTERN_ROWS)[None], np.zeros(ROW_COUNT)
    probability = 0.01 * in_pattern[0] + 0.5 * np.isin(all_rows, UNCERTAIN_ROWS)
    assessment = Assessment(probability, zeros, zeros, zeros, zeros, all_rows, 1.0 * in_pattern, in_pattern)
    pattern = Pattern("", "", 0.01, empty, empty, (), empty, empty)
    is_open = np.ones(ROW_COUNT, bool) if is_open is None else is_open
    return select_rows_to_verify(assessment, [pattern], is_open, trusted_count)


def count_by_question(rows):
    return np.bincount(np.digitize(rows, [100, 150]), minlength=3).tolist()


def test_first_batch_addresses_every_question():
    assert min(count_by_question(select_rows()[:10])) >= 2


def test_reviewing_one_row_at_a_time_addresses_every_question():
    assert min(count_by_question([select_rows(count)[0] for count in range(5)])) >= 1


def test_each_open_row_is_selected_once():
    is_open = np.arange(ROW_COUNT) % 50 == 0
    assert sorted(select_rows(is_open=is_open)) == np.flatnonzero(is_open).tolist()
