"""The alarms of an ordinary check whose verified rows differ from the table in a feature."""

from dataclasses import replace

from duti.data.table import Table
from duti.errors import DutiError
from duti.label_types.arguments import DebugArguments
from duti.label_types.cells.loading import load_scan_table
from duti.label_types.cells.scanner import Scanner
from duti.result import Result
from duti.utils.text import format_count, quote_value

MAX_SEARCHED_FEATURES = 3  # each costs as much as the check itself
MAX_DESCRIBED_PATTERNS = 2
ADVICE = "This check used the table's values. To correct them, use --all-columns or duti.scan."


def describe_feature_errors(table: Table, arguments: DebugArguments) -> list[str]:
    """Return an alarm for each feature in which verified rows differ from `table`, with its patterns."""
    train, trusted = table.inputs.train, table.inputs.trusted
    try:
        scan_table = load_scan_table(
            replace(arguments, train=train, trusted=trusted, task=None, embeddings=None)
        )
        names = [name for name in table.dataset.mismatched_features if name in scan_table.column_names]
        results = (
            Scanner(scan_table, arguments.seed, names=names[:MAX_SEARCHED_FEATURES]).compute_results()
            if names
            else {}
        )
    except DutiError:  # the check's own note still names the columns
        return []
    return [alarm for result in results.values() if (alarm := _describe_errors(result))]


def _describe_errors(result: Result) -> str | None:
    dataset = result.table.dataset
    rows, labels = dataset.verified
    if not (wrong_count := int(dataset.is_label_changed(labels, rows).sum())):
        return None
    patterns = (f"{each.description} {each.fix}" for each in result.patterns[:MAX_DESCRIBED_PATTERNS])
    count = f"{wrong_count:,} of {format_count(len(rows), 'verified row')}"
    return " ".join(
        [f"The feature {quote_value(dataset.label_name)} is wrong in {count}.", *patterns, ADVICE]
    )
