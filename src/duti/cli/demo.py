"""The data of `duti demo`: a real table with injected label errors. scikit-learn ships the table."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import load_breast_cancer

from duti.cli.terminal import print_heading, print_paragraph
from duti.io.spreadsheet import write_escaped_csv
from duti.utils.arrays import Mask
from duti.utils.text import format_count
from duti.workspace.backends.base import CheckOutcome
from duti.workspace.manifest import MANIFEST_FILE, OutputManifest
from duti.workspace.settings import Settings

LABEL_COLUMN = "diagnosis"
# This rule mislabels enough rows for a model to learn it as correct.
BUG_COLUMN, BUG_THRESHOLD = "mean texture", 22
RANDOM_FLIP_COUNT = 8
TRUSTED_ROW_COUNT = 50  # what an expert could check in an hour


@dataclass(frozen=True)
class DemoData:
    """The settings that check the demo table, and its ground truth."""

    settings: Settings
    description: str
    true_labels: np.ndarray
    is_wrong: Mask


@dataclass(frozen=True)
class DemoScore:
    """The flagged rows compared with the ground truth."""

    wrong_count: int
    true_positive_count: int
    false_positive_count: int
    remaining_count: int  # wrong labels after taking the flagged suggestions


def write_demo_data(directory: Path, force: bool = False) -> DemoData:
    """Write the table with its injected errors, and a few trusted rows, into `directory`."""
    dataset = load_breast_cancer()
    table = pl.DataFrame(dataset.data, schema=list(dataset.feature_names)).with_row_index("id", offset=1)
    true_labels = dataset.target_names[dataset.target]
    rng = np.random.default_rng(0)

    is_in_pattern = (true_labels == "malignant") & (table[BUG_COLUMN].to_numpy() > BUG_THRESHOLD)
    is_wrong = is_in_pattern.copy()
    is_wrong[rng.choice(np.flatnonzero(~is_in_pattern), RANDOM_FLIP_COUNT, replace=False)] = True
    given = np.where(is_wrong, dataset.target_names[1 - dataset.target], true_labels)
    trusted_rows = np.sort(rng.choice(table.height, TRUSTED_ROW_COUNT, replace=False))

    train_path, trusted_path = directory / "tumours.csv", directory / "tumours-trusted.csv"
    OutputManifest(directory).require_writable([train_path, trusted_path, directory / MANIFEST_FILE], force)
    with OutputManifest(directory).open_transaction(force) as staging:
        write_escaped_csv(table.with_columns(pl.Series(LABEL_COLUMN, given)), staging.stage(train_path))
        write_escaped_csv(
            table.select("id", pl.Series(LABEL_COLUMN, true_labels))[trusted_rows],
            staging.stage(trusted_path),
        )
    description = (
        f"The table holds {table.height} real tumours (Breast Cancer Wisconsin, from scikit-learn). "
        f"Wherever {BUG_COLUMN} is above {BUG_THRESHOLD}, malignant has been rewritten as benign: "
        f"{is_in_pattern.sum()} rows. Another {RANDOM_FLIP_COUNT} labels are flipped at random. "
        "duti is told none of this: it gets the table, "
        f"and the true labels of {TRUSTED_ROW_COUNT} random rows."
    )
    return DemoData(
        Settings(train_path, LABEL_COLUMN, trusted_path, id="id"), description, true_labels, is_wrong
    )


def score_outcome(demo_data: DemoData, outcome: CheckOutcome) -> DemoScore:
    """Compare `outcome` with the ground truth of `demo_data`."""
    flagged, is_wrong = outcome.findings.flagged, demo_data.is_wrong
    suggested = outcome.table.dataset.decode_labels(outcome.findings.suggested)
    is_still_wrong = np.where(flagged, suggested != demo_data.true_labels, is_wrong)
    return DemoScore(
        *(int(mask.sum()) for mask in (is_wrong, flagged & is_wrong, flagged & ~is_wrong, is_still_wrong))
    )


def print_demo_description(demo_data: DemoData) -> None:
    print_heading("The planted bug")
    print_paragraph(demo_data.description)


def print_demo_score(score: DemoScore) -> None:
    print_heading("Compared with the true labels")
    print_paragraph(
        f"duti flagged {score.true_positive_count} of the {score.wrong_count} wrong labels, "
        f"and {format_count(score.false_positive_count, 'correct label')}. "
        f"Taking its suggestions leaves {score.remaining_count} wrong."
    )
