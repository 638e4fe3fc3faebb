"""The sentences that state an error: a pattern's, or one sentence's."""

from collections.abc import Sequence

from duti.label_types.tokens.edits import Edit, ErrorKind
from duti.label_types.tokens.rulings import EditFilter
from duti.utils.text import format_count, quote_value

MIN_USUAL_RATE = 0.9  # of edits among a pattern's spans at risk; below it, the sentence says "often"
CASE_ADJECTIVES = {"lower": "lower-case", "upper": "upper-case", "title": "capitalized"}
# What happened to the spans, and how to undo it.
PHRASES: dict[ErrorKind, tuple[str, str]] = {
    "missed": ("left untagged", "Tag them as suggested."),
    "spurious": ("tagged where no tag belongs", "Remove those tags."),
    "type": ("given the wrong type", "Give them the suggested type."),
    "short": ("cut short", "Extend them to the suggested boundaries."),
    "long": ("extended too far", "Trim them to the suggested boundaries."),
    "boundary": ("given the wrong boundaries", "Give them the suggested boundaries."),
    "invalid": ("tagged with prefixes that break the scheme", "Correct the prefixes."),
}


def describe_pattern(edits: EditFilter, rate: float, noun: str, condition: str = "") -> tuple[str, str]:
    """Return `Pattern.description` and `Pattern.fix`. `noun` is "span" or "token".

    >>> describe_pattern(EditFilter("type", "LOC", "PER", text="Jordan"), 1, "span")[0]
    "'Jordan' was tagged LOC where it is PER."
    >>> describe_pattern(EditFilter("missed", None, "Disease", case="lower"), 0.6, "span", "source is 'b'")[0]
    "Where source is 'b', lower-case Disease spans were often left untagged."
    """
    if edits.text is None:
        span_type = edits.given_type if edits.kind == "spurious" else edits.true_type
        words = [CASE_ADJECTIVES.get(edits.case or ""), span_type, f"{noun}s were"]
    else:
        words = [quote_value(edits.text), "was"]
    clause = " ".join(
        filter(None, [*words, "often" if rate < MIN_USUAL_RATE else None, _describe_error(edits)])
    )
    if condition:
        clause = f"Where {condition}, {clause}"
    elif edits.case or not (edits.true_type or edits.given_type):  # a type keeps its spelling
        clause = clause[0].upper() + clause[1:]
    return f"{clause}.", PHRASES[edits.kind][1]


def describe_edits(edits: Sequence[Edit], tokens: Sequence[str]) -> str:
    """Return a sentence's reason, which names the first of `edits` and counts the others."""
    edit, *others = edits
    text = " ".join(tokens[edit.start : edit.end])
    error = _describe_error(EditFilter(edit.kind, edit.given_type, edit.true_type, text))
    suffix = f", and {format_count(len(others), 'more change')} may be needed" if others else ""
    return f"{quote_value(text)} may have been {error}{suffix}."


def _describe_error(edits: EditFilter) -> str:
    """Return the predicate of a sentence. If its subject is a text, the predicate names the types."""
    phrase = (
        f"tagged {edits.given_type}" if edits.kind == "type" and edits.given_type else PHRASES[edits.kind][0]
    )
    if edits.text is None:
        return phrase
    if edits.kind == "spurious":
        return f"tagged {edits.given_type} where no tag belongs" if edits.given_type else phrase
    return f"{phrase} where it is {edits.true_type}" if edits.true_type else phrase
