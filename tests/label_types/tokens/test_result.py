"""`duti.debug` on token tags."""

import json

import numpy as np
import polars as pl
import pytest

import duti
from duti.label_types.tokens.scheme import TagScheme

from .sentences import build_sentences

TABLE, TRUTH = build_sentences()
TRUSTED = pl.DataFrame({"id": range(30), "tags": TRUTH[:30]})


def debug_tokens(table, trusted=None, **keywords):
    return duti.debug(table, "tags", trusted, **{"id": "id", "tokens": "tokens"} | keywords)


def get_corrected_tags(result, **keywords):
    return [*map(list, result.corrected(**keywords)["tags"])]


@pytest.fixture(scope="module")
def result():
    return debug_tokens(TABLE, TRUSTED)


def test_wrong_tags_are_found_and_corrected(result):
    is_wrong = np.concatenate(TABLE["tags"].to_list()) != np.concatenate(TRUTH)
    assert np.array_equal(np.concatenate(result.token_probability) > 0.5, is_wrong)
    assert get_corrected_tags(result, accept_flagged=True) == result.suggested.tolist() == TRUTH
    assert get_corrected_tags(result) == TRUTH[:30] + TABLE["tags"].to_list()[30:]


def test_pattern_names_the_source_and_has_exactly_its_sentences(result):
    (pattern,) = result.patterns
    assert pattern.description == "Where source is 'b', LOC spans were left untagged."
    assert sorted(pattern.rows) == [
        row for row, tags in enumerate(TABLE["tags"].to_list()) if tags != TRUTH[row]
    ]
    assert pattern.description.replace("'", "&#39;") in result.to_html()


def test_errors_are_found_without_verified_sentences():
    assert get_corrected_tags(debug_tokens(TABLE), accept_flagged=True) == TRUTH


@pytest.mark.parametrize("trusted", [None, TRUSTED])
def test_clean_tags_are_not_flagged(trusted):
    result = debug_tokens(TABLE.with_columns(tags=pl.Series(TRUTH)), trusted)
    assert not result.flagged.any()
    assert not result.patterns


def test_ruling_decides_only_the_spans_of_its_pattern():
    tags, row = TABLE["tags"].to_list(), 40  # from source "b", with a PER span and a missed LOC span
    tags[row][0] = "I-PER"
    result = debug_tokens(TABLE.with_columns(tags=pl.Series(tags)), TRUSTED)
    accepted, rejected = result.accept(result.patterns[0]), result.reject(result.patterns[0])
    assert get_corrected_tags(accepted) == TRUTH  # a corrected sentence is valid
    assert get_corrected_tags(rejected, accept_flagged=True)[row] == ["B-PER", *tags[row][1:]]
    assert rejected.token_probability[row][1:].max() <= 0.05


def test_verdicts_take_lists_and_text(result):
    tokens, count = TABLE["tokens"].to_list(), len(TRUTH[43])
    texts = {
        43: " ".join(["b-per", *"O" * (count - 1)]),
        47: " ".join([*tokens[47][:-1], f"{tokens[47][-1]}/S-LOC"]),
    }
    updated = result.update({"id": [*texts, 51], "label": [*texts.values(), duti.WRONG]})
    tags = (
        updated.update({"id": [55], "label": [["O"] * (count - 1) + ["I-PER"]]}).corrected()["tags"].to_list()
    )
    assert (tags[43][0], tags[47][-1], tags[51], tags[55][-1]) == ("B-PER", "B-LOC", None, "B-PER")


def test_sheet_and_several_trusted_tables_are_read(tmp_path):
    TRUSTED[:10].write_parquet(tmp_path / "first.parquet")
    TRUSTED[10:].write_ndjson(tmp_path / "second.jsonl")
    result = debug_tokens(TABLE, [tmp_path / "first.parquet", tmp_path / "second.jsonl"])
    updated = result.update({"id": [40, 43, 47], "verdict": [" ".join(TRUTH[40]), "(exclude)", None]})
    dataset = updated.table.dataset
    assert (len(dataset.trusted.rows), dataset.excluded.tolist()) == (31, [43])
    assert get_corrected_tags(updated)[40] == TRUTH[40]


def test_parts_of_speech_are_corrected():
    truth = [
        ["NUM" if token.isdigit() else token[-1].upper() + "X" for token in row] for row in TABLE["tokens"]
    ]
    table = TABLE.with_columns(tags=pl.Series([*truth[:-1], [*truth[-1][:-1], "YX"]]))
    assert get_corrected_tags(debug_tokens(table), accept_flagged=True) == truth


def test_evaluation_sentences_keep_their_tags():
    table = TABLE.with_columns(split=pl.Series(["train"] * 160 + ["test"] * 40))
    result = debug_tokens(table, TRUSTED, split="split")
    expected = TRUTH[:160] + TABLE["tags"].to_list()[160:]
    assert get_corrected_tags(result.accept(result.patterns[0]), accept_flagged=True) == expected


def test_unknown_tag_is_used_only_if_declared(result):
    verdicts = {"id": [43], "label": [["O"] * 4 + ["B-DATE"]]}
    assert "no label 'B-DATE'" in result.update(verdicts).summary.alarms[0]
    assert get_corrected_tags(result.update(verdicts, new_labels=["B-DATE"]))[43][-1] == "B-DATE"


def test_audit_counts_sentences(result):
    audit = result.audit(200)
    measured = audit.estimate({"id": audit.ids, "label": [TRUTH[row] for row in audit.rows]})
    wrong_count = sum(map(list.__ne__, TABLE["tags"].to_list(), TRUTH))
    assert (measured.before.expected, measured.after.expected) == (wrong_count, 0)


@pytest.mark.parametrize("name", ["IOB1", "BIOES"])
def test_corrections_keep_the_scheme(name):
    scheme = TagScheme(name, ("O", "B-PER"))
    table = TABLE.with_columns(tags=pl.Series([*map(scheme.normalize_tags, TABLE["tags"].to_list())]))
    expected = [*map(scheme.normalize_tags, TRUTH)]
    assert get_corrected_tags(debug_tokens(table, TRUSTED), accept_flagged=True) == expected


CODES = {tag: code for code, tag in enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"])}
CELL_FORMATS = {
    "integers": lambda tags: [CODES[tag] for tag in tags],
    "words": " ".join,
    "python": repr,
    "compact json": lambda tags: json.dumps(tags, separators=(",", ":")),
    "numpy": lambda tags: str(np.array([CODES[tag] for tag in tags])),
}


@pytest.mark.parametrize("name", CELL_FORMATS)
def test_corrections_keep_the_form_of_the_cells(name):
    format_cell = CELL_FORMATS[name]
    table, expected = TABLE.to_pandas(), [*map(format_cell, TRUTH)]
    table["tags"], table["tokens"] = (
        [*map(format_cell, TABLE["tags"].to_list())],
        table["tokens"].map(" ".join),
    )
    result = debug_tokens(table, {"id": range(30), "tags": expected[:30]})
    assert result.corrected(accept_flagged=True)["tags"].tolist() == expected


def test_unlabeled_empty_excluded_and_outside_sentences():
    tokens, tags = TABLE["tokens"].to_list(), TABLE["tags"].to_list()
    tokens[197], tags[197], tags[198] = [], [], None
    table = pl.DataFrame({"tokens": tokens[20:], "tags": tags[20:]})
    result = debug_tokens(table, {"tokens": tokens[:40], "tags": TRUTH[:40]}, id=None).exclude([176])
    assert len(result.table.dataset.verified[0]) == 20
    assert (result.suggested[177], result.suggested[178]) == (None, TRUTH[198])
    assert result.corrected(accept_flagged=True)["tags"].to_list()[-3:-1] == [[], None]


def test_hugging_face_dataset_keeps_its_features():
    import datasets

    names = datasets.List(datasets.ClassLabel(names=[*CODES]))
    features = datasets.Features(tokens=datasets.List(datasets.Value("string")), tags=names)
    dataset = datasets.Dataset.from_dict(TABLE.select("tokens", "tags").to_dict(as_series=False), features)
    expected = [*map(CELL_FORMATS["integers"], TRUTH)]
    result = debug_tokens(dataset, {"row_id": range(60), "tags": expected[:60]}, id=None)
    assert (result.corrected().features, list(result.corrected()["tags"])[:60]) == (features, expected[:60])


@pytest.mark.parametrize(
    ("table", "keywords", "message"),
    [
        (
            TABLE.with_columns(pl.col("tags").list.head(6)),
            {},
            r"row 0 of the table has \d+ tokens and 6 tags",
        ),
        (
            TABLE,
            {"trusted": {"id": [3], "tags": [["O"]]}},
            "row 0 of the trusted table has 5 tokens and 1 tags",
        ),
        (TABLE, {"trusted": TABLE[:1].with_columns(id=1)}, "tokens in row 0 .* differ from those of id 1"),
        (TABLE, {"trusted": {"id": [3], "tags": ["nothing happened at day 3"]}}, "Expected the token 'on'"),
        (TABLE, {"tokens": None}, "--tokens 'tokens'"),
        (TABLE, {"tokens": "words"}, "no column 'words'"),
        (TABLE, {"method": "paper"}, "Token tags take no method"),
    ],
)
def test_invalid_input_is_named(table, keywords, message):
    with pytest.raises(duti.DutiError, match=message):
        debug_tokens(table, **keywords)


@pytest.mark.parametrize("name", CELL_FORMATS)
def test_token_tags_are_not_collapsed_into_sets(name):
    table = TABLE.with_columns(tags=pl.Series([*map(CELL_FORMATS[name], TRUTH)]))
    with pytest.raises(duti.DutiError, match="--tokens 'tokens'"):
        duti.debug(table, ["tags"])
