from dataclasses import replace

import numpy as np
import pytest

import duti
from duti.cli import check_output
from duti.data.dataset import TrustedRows
from duti.findings.types import Estimate
from duti.report.contents import build_report_contents
from duti.report.render import render_report
from duti.report.summary import Summary
from duti.workspace.backends.in_memory import CheckResult

LOW_PROBABILITIES = [0.01] * 500
FIVE_HIGH_PROBABILITIES = [0.9] * 5 + [0] * 495


@pytest.fixture
def summary_factory(loans_result, make_findings):
    def make_summary(probability, trusted_count, expected, low, high, **overrides):
        labels = loans_result.table.dataset.given[:trusted_count]
        dataset = replace(
            loans_result.table.dataset,
            trusted=TrustedRows(np.arange(trusted_count), labels, np.ones(trusted_count)),
        )
        wrong = Estimate(expected, low, high)
        return Summary.from_findings(
            dataset, make_findings(probability, wrong=wrong, has_few_trusted=trusted_count < 30, **overrides)
        )

    return make_summary


@pytest.mark.parametrize(
    ("case", "status", "headline", "passes"),
    [
        (
            (LOW_PROBABILITIES, 0, 90, 0, 500),
            "unknown",
            "Not enough trusted rows to assess 500 labels",
            False,
        ),
        ((LOW_PROBABILITIES, 0, 2, 0, 500), "unknown", "Not enough trusted rows to assess 500 labels", False),
        ((LOW_PROBABILITIES, 5, 2, 0, 150), "unknown", "Not enough trusted rows to assess 500 labels", False),
        (
            (FIVE_HIGH_PROBABILITIES, 0, 5, 3, 500),
            "found",
            "5 of 500 labels are flagged; more may be wrong",
            False,
        ),
        ((FIVE_HIGH_PROBABILITIES, 80, 5, 3, 30), "found", "About 5 of 500 labels are wrong", True),
        ((LOW_PROBABILITIES, 80, 90, 60, 130), "found", "About 90 of 500 labels are wrong", False),
        ((LOW_PROBABILITIES, 80, 2, 0, 12), "nothing found", "Nothing found in 500 labels", True),
    ],
)
def test_headline_count_and_threshold_agree(summary_factory, case, status, headline, passes):
    summary = summary_factory(*case)
    assert (summary.status, summary.headline, summary.describe_threshold_failure(0.02) is None) == (
        status,
        headline,
        passes,
    )
    assert f"{case[2]} " in str(summary) and ("no useful upper bound" in str(summary)) == (case[1] == 0)
    assert summary.describe_threshold_failure(1) is None


def test_outputs_list_suspected_patterns_and_alarms_first(loans_result, make_findings, capsys):
    table = loans_result.table
    (pattern,) = make_findings(LOW_PROBABILITIES, patterns=[(np.arange(100, 140), ("source",))]).patterns
    findings = make_findings(
        LOW_PROBABILITIES,
        suspected=(replace(pattern, probability=0.4),),
        alarms=("The trusted rows disagree.",),
        verify_next=np.array([300, 120]),
    )
    summary = Summary.from_findings(table.dataset, findings)
    assert (summary.status, summary.patterns) == ("suspected", ())
    assert summary.suspected[0].verify == table.dataset.ids[[120, 100, 101, 102, 103]].tolist()

    check_output.print_findings(replace(CheckResult.from_decisions(loans_result, []), summary=summary))
    terminal_output = " ".join(capsys.readouterr().out.split()).partition("Most suspect")[0]
    header = render_report(build_report_contents(table, findings, summary, [])).partition("</header>")[0]
    for output in (terminal_output, header, str(summary)):
        assert "1 pattern suspected" in output and "The trusted rows disagree." in output
        assert (
            f"40% likely: Bug in source. To confirm or reject it, verify ids {table.dataset.ids[120]},"
            in output
        )


def test_rule_without_region_is_reported_as_untested(loans):
    result = duti.debug(loans.train, "decision", id="id", rules={"where": None, "set": None})
    assert "Rule 1 was not tested: its region cannot be expressed in SQL.\n" in str(result)


def test_top_suspects_are_listed_when_nothing_is_flagged(summary_factory, loans_result):
    probability = np.full(500, 0.01)
    probability[[7, 3]] = 0.4, 0.3
    summary, ids = summary_factory(probability, 0, 5, 0, 500), loans_result.table.dataset.ids
    assert not summary.flagged_count
    assert f"Most suspect ids: {ids[7]} (40%), {ids[3]} (30%), " in str(summary)
    assert "Most suspect ids in the sample: " in str(replace(summary, row_count=10_000))
