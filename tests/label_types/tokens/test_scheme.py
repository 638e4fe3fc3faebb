"""Schemes, edits and the text of a label, against enumeration and round trips."""

from itertools import product

import pytest

from duti.label_types.tokens.codec import TaggedSentence, escape_tag, escape_token
from duti.label_types.tokens.edits import apply_edits, find_edits
from duti.label_types.tokens.scheme import Span, TagScheme

SPANS = [Span(0, 1, "X"), Span(1, 4, "X"), Span(5, 6, "Y"), Span(7, 9, "Y")]
TAGS_BY_SCHEME = {
    "IOB2": "B-X B-X I-X I-X O B-Y O B-Y I-Y",
    "IOB1": "I-X B-X I-X I-X O I-Y O I-Y I-Y",
    "IOE2": "E-X I-X I-X E-X O E-Y O I-Y E-Y",
    "BIOES": "S-X B-X I-X E-X O S-Y O B-Y E-Y",
    "BILOU": "U-X B-X I-X L-X O U-Y O B-Y L-Y",
    "BMES": "S_X B_X M_X E_X O S_Y O B_Y E_Y",
}


@pytest.mark.parametrize("name", TAGS_BY_SCHEME)
def test_scheme_is_inferred_and_marks_the_spans(name):
    tags = TAGS_BY_SCHEME[name].split()
    scheme = TagScheme.from_sequences([tags])
    assert (scheme.name, scheme.find_spans(tags), scheme.format_spans(SPANS, 9)) == (name, SPANS, tags)


@pytest.mark.parametrize("name", TAGS_BY_SCHEME)
def test_allowed_transitions_give_exactly_the_sequences_that_spans_give(name):
    scheme = TagScheme.from_sequences([TAGS_BY_SCHEME[name].split()])
    for codes in product(range(len(scheme.tags)), repeat=3):
        tags = [scheme.tags[code] for code in codes]
        is_allowed = scheme.allowed_transitions[[-1, *codes], [*codes, -1]].all()
        assert is_allowed == (scheme.normalize_tags(tags) == tags), tags


def test_parts_of_speech_have_no_constraint():
    scheme = TagScheme.from_sequences([["DET", "I-X", "S"]])
    assert not scheme.has_spans
    assert scheme.allowed_transitions.all()


@pytest.mark.parametrize("name", ["IOB2", "IOB1", "BIOES"])
def test_edits_turn_any_tags_into_the_true_ones(name):
    scheme = TagScheme.from_sequences([TAGS_BY_SCHEME[name].split()])
    sequences = [list(tags) for tags in product(scheme.tags[:6], repeat=3)]
    for given, truth in product(sequences, {tuple(scheme.normalize_tags(tags)) for tags in sequences[::3]}):
        assert apply_edits(scheme, given, find_edits(scheme, given, list(truth))) == list(truth), given


def test_label_text_keeps_any_token_and_tag_apart():
    tokens = [*map(escape_token, ["/", "a/B-X", "10 000", "", "x\n"])]
    sentence = TaggedSentence(tokens, [*map(escape_tag, ["O", "O", "B-creative work", "NN/VB", "O"])])
    assert TaggedSentence.from_text(sentence.to_text()) == sentence
