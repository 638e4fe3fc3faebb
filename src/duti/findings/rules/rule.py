"""The JSON format of a rule, and the reading, merging and writing of lists of rules."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from duti.errors import DutiError
from duti.utils.text import format_list, quote_value

EXAMPLE_RULE = """{"where": "shop = 'b'", "set": "price / 100"}"""
# These notes are stored in rules.json, and PARTIAL_NOTE is recognized there by its text.
NO_SET_NOTE = "SQL cannot work out the true labels. The rule only finds the rows."
PARTIAL_NOTE = "Only some of these rows are wrong, so do not change them all."
NO_WHERE_NOTE = "SQL cannot state this region, so the rule cannot be run on another table."


class Rule(TypedDict):
    """A pattern as two SQL expressions over the table's columns, in a plain dictionary.

    Attributes
    ----------
    where : str or None
        The predicate that selects the region. None if SQL cannot express it.
    set : str or None, optional
        The expression for the true label. None if the true label cannot be computed. Omit the key to ask
        what, if anything, happened in the region.
    bug : str, optional
        If `set` is None, the clause of the pattern's sentence that says what happened.
    note : str, optional
        A remark for the reader, such as why `where` or `set` is None.
    column : str, optional
        The column that the rule corrects. A scan needs it, and a check of another label skips the rule.

    Examples
    --------
    >>> Rule(where="shop = 'b'", set="price / 100")
    {'where': "shop = 'b'", 'set': 'price / 100'}
    """

    where: str | None
    set: NotRequired[str | None]
    bug: NotRequired[str]
    note: NotRequired[str]
    column: NotRequired[str]


def create_empty_rule() -> Rule:
    """Return the rule of a pattern that has no SQL form."""
    return Rule(where=None, set=None, note="No rule is written for a pattern of this kind.")


def read_rules(source: Any) -> tuple[Rule, ...]:
    """Return the validated rules in `source`: None, a rule, an iterable of rules or a JSON file's path.

    For a path, the accepted rules that are stored next to the file are included.
    """
    if isinstance(source, str | Path):
        path = Path(source).expanduser()
        rules, accepted_path = _read_file(path), get_accepted_rules_path(path)
        return tuple(merge_rules(rules, _read_file(accepted_path) if accepted_path.exists() else ()))
    return _validate_rules(source)


def _read_file(path: Path) -> tuple[Rule, ...]:
    try:
        return _validate_rules(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise DutiError(
            f"Cannot read rules from {path}: {error}. Give a JSON file such as [{EXAMPLE_RULE}]."
        ) from None


def _validate_rules(source: Any) -> tuple[Rule, ...]:
    if source is None:
        return ()
    is_sequence = isinstance(source, Iterable) and not isinstance(source, Mapping | str)
    return tuple(
        _validate_rule(rule, number) for number, rule in enumerate(source if is_sequence else [source], 1)
    )


def _validate_rule(rule: Any, number: int) -> Rule:
    """Return a copy of `rule`, or raise a `DutiError` that names it by its 1-based `number`."""
    keys = Rule.__annotations__
    if not isinstance(rule, Mapping) or "where" not in rule:
        problem = "has no 'where'"
    elif unknown_keys := [key for key in rule if key not in keys]:
        problem = (
            f"has {quote_value(unknown_keys[0])}, which is none of {format_list(map(quote_value, keys))}"
        )
    elif non_text_keys := [key for key, value in rule.items() if not isinstance(value, str | None)]:
        problem = f"has a {quote_value(non_text_keys[0])} that is not text"
    else:
        return cast(Rule, dict(rule))
    raise DutiError(f"Rule {number} {problem}. Write each rule like {EXAMPLE_RULE}.")


def serialize_rules(rules: Iterable[Rule]) -> str:
    """Return the contents of a rules.json file."""
    return json.dumps(list(rules), indent=2, ensure_ascii=False) + "\n"


def get_accepted_rules_path(rules_path: Path) -> Path:
    """Return the file that holds the accepted rules when `rules_path` must not be overwritten.

    >>> get_accepted_rules_path(Path("out/rules.json")).name
    'rules.accepted.json'
    """
    return rules_path.with_name(f"{rules_path.stem}.accepted.json")


def get_rule_key(rule: Rule) -> tuple[str | None, ...]:
    """Return a value that is equal for two rules that differ only in their `note`."""
    return rule["where"], rule.get("set"), rule.get("bug"), rule.get("column")


def merge_rules(rules: Iterable[Rule], added: Iterable[Rule], removed: Iterable[Rule] = ()) -> list[Rule]:
    """Return `rules` without `removed`, followed by each rule of `added` that is not among them yet.

    A rule with no `where` identifies no pattern, so it is neither added nor removed.

    >>> merge_rules([{"where": "a"}, {"where": "b"}], [{"where": "b"}, {"where": "c"}], [{"where": "a"}])
    [{'where': 'b'}, {'where': 'c'}]
    """
    removed_keys = {get_rule_key(rule) for rule in removed if rule["where"]}
    merged = [rule for rule in rules if get_rule_key(rule) not in removed_keys]
    for rule in added:
        if rule["where"] and get_rule_key(rule) not in map(get_rule_key, merged):
            merged.append(rule)
    return merged
