"""The object that `duti.explain` returns."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from duti.attribution import sentences
from duti.attribution.citations import ExplainedResult
from duti.attribution.engine import Attribution
from duti.attribution.page import render_page
from duti.attribution.thumbnails import TensorThumbnails
from duti.io.series import to_series
from duti.report.render import wrap_in_iframe, write_page
from duti.report.tables import decode_labels
from duti.result import Result

MAX_PRINTED_FAILURES = 20


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The causes of a model's failures, as returned by `duti.explain`.

    Its tables are pandas or Arrow if the training table was, and otherwise polars.

    Attributes
    ----------
    headline, evidence : str
        What relabelling the cited rows does, and how that was checked.
    failures : data frame
        One row per failure: `failure`, `label`, `predicted`, `cause`, `fixed`, `refitted` and `reason`.
    causes : data frame
        One row per citation: `failure`, `id`, `given_label`, `suggested_label`, `weight` and `probability`.
    result : Result
        The findings on the whole table, with the cited rows ranked first.
    notes : tuple of str
        What was assumed about the input, or left out of it.

    Examples
    --------
    >>> import duti, numpy as np
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> X = np.r_[np.linspace(0, 1, 50), np.linspace(5, 6, 50)][:, None]
    >>> y = np.repeat(["cat", "dog"], 50)
    >>> y[7] = "dog"
    >>> explanation = duti.explain(X, y, ([[0.14], [20]], ["cat", "cat"]), model=KNeighborsClassifier(1))
    >>> explanation.failures.select("cause", "fixed").rows()
    [('labels', True), ('no_similar_rows', False)]
    >>> str(explanation.corrected()[7])
    'cat'
    """

    detector_result: Result
    attribution: Attribution
    thumbnails: TensorThumbnails | None = None

    @property
    def headline(self) -> str:
        """What relabelling the cited rows does to the failures, and to any trusted rows."""
        return sentences.format_headline(self.attribution)

    @property
    def evidence(self) -> str:
        """What was refitted to check `headline`, or that nothing was."""
        return sentences.format_evidence(self.attribution)

    @property
    def failures(self) -> Any:
        """Each failure's cause. `refitted` is its prediction after the refit; `fixed` is null without one."""
        return self.detector_result.table.to_input_format(self.build_frames()[0])

    @property
    def causes(self) -> Any:
        """The cited rows. `weight` is a row's fraction of the effect of its failure's cited rows."""
        return self.detector_result.table.to_input_format(self.build_frames()[1])

    @cached_property
    def result(self) -> Result:
        """The findings on the whole table, with the cited rows ranked first."""
        return ExplainedResult.from_result(self.detector_result, self)

    @property
    def notes(self) -> tuple[str, ...]:
        """The alarms and notes about the input."""
        table = self.detector_result.table
        return (*table.alarms, *table.dataset.notes)

    def corrected(self) -> Any:
        """Return the training table with only the cited rows relabelled, as in the refit.

        Returns
        -------
        data frame or ndarray
            The kind of table that went in; polars for a file, and the labels alone for a matrix.
        """
        result, rows = self.detector_result, self.attribution.cited_rows
        return result.table.build_corrected(rows, result.findings.suggested[rows])

    def build_frames(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return `failures` and `causes`, always in polars."""
        dataset, findings = self.detector_result.table.dataset, self.detector_result.findings
        outcomes, is_checked = self.attribution.outcomes, self.attribution.refitted_part is not None
        label, predicted, refitted = (
            decode_labels(dataset, np.array([getattr(outcome, name) for outcome in outcomes]))
            for name in ("label", "predicted", "refitted")
        )
        failures = {
            "failure": np.arange(len(outcomes)),
            "label": label,
            "predicted": predicted,
            "cause": [outcome.cause for outcome in outcomes],
            "fixed": pl.Series(
                [each.is_fixed if is_checked else None for each in outcomes], dtype=pl.Boolean
            ),
            "refitted": refitted,
            "reason": list(map(sentences.format_reason, outcomes)),
        }
        citations = [outcome.citation for outcome in outcomes]
        rows = np.concatenate([citation.rows for citation in citations])
        causes = {
            "failure": np.repeat(np.arange(len(outcomes)), [len(citation.rows) for citation in citations]),
            "id": to_series(dataset.ids).gather(rows),
            "given_label": decode_labels(dataset, dataset.given[rows]),
            "suggested_label": decode_labels(dataset, findings.suggested[rows]),
            "weight": np.concatenate([citation.weights for citation in citations]),
            "probability": findings.probability[rows],
        }
        return pl.DataFrame(failures), pl.DataFrame(causes)

    def to_dict(self) -> dict[str, Any]:
        """Return the sentences and both tables as plain data, which `duti explain --json` prints.

        Returns
        -------
        dict
        """
        (failures, causes), attribution = self.build_frames(), self.attribution
        return {
            "headline": self.headline,
            "evidence": self.evidence,
            "checked": attribution.refitted_part is not None,
            "trusted": attribution.trusted_count,
            "broken": attribution.broken_count,
            "failures": failures.to_dicts(),
            "causes": causes.to_dicts(),
            "notes": list(self.notes),
        }

    def to_html(self, path: str | Path | None = None) -> str:
        """Render each failure beside its cited rows, as one page that needs no network.

        Parameters
        ----------
        path : str or Path, optional
            A file to write the page to.

        Returns
        -------
        str
            The page's HTML.
        """
        page = render_page(self.detector_result, self.attribution, self.notes, self.thumbnails)
        write_page(page, path, self.detector_result.table.file_stamps)
        return page

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self.to_html())

    def __repr__(self) -> str:
        outcomes = self.attribution.outcomes[:MAX_PRINTED_FAILURES]
        lines = (f"Failure {index}: {sentences.format_reason(each)}" for index, each in enumerate(outcomes))
        return "\n  ".join([f"duti.Explanation: {self.headline}", self.evidence, *lines])
