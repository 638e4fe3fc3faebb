"""Reading CoNLL files, and writing them back."""

import numpy as np
import pytest

from duti.errors import DutiError
from duti.io.options import ReadOptions
from duti.io.raw_table import ColumnUpdate
from duti.io.readers import read_table

CONLLU = """\
# newdoc id = d
# sent_id = s1
# text = del 10 000
1-2\tdel\t_\t_\t_\t_\t_\t_\t_\t_
1\tde\tde\tADP\tS\t_\t0\troot\t_\t_
2\t10 000\tel\tNUM\tN\t_\t1\tdet\t_\t_
2.1\tx\t_\t_\t_\t_\t_\t_\t_\t_

# sent_id = s2
1\t#\t#\tSYM\tF\t_\t0\troot\t_\t_
"""
# The text, the name of the requested label, and the expected tokens and tags.
FILES = {
    "extra fields": (
        "\ufeff-DOCSTART- -X- O\r\n\r\nEU  NNP B-ORG \r\n. . O\r\n \r\n\r\n-DOCSTART- -X- O\r\nHi UH O",
        "tags",
        [["EU", "."], ["Hi"]],
        [["B-ORG", "O"], ["O"]],
    ),
    "hashtags": (
        "# a comment\n#nyc\tB-LOC\n#\tO\n\n# O-rings\n#\tO\nok\tO\n",
        "tags",
        [["#nyc", "#"], ["#", "ok"]],
        [["B-LOC", "O"], ["O", "O"]],
    ),
    "numbered": (
        "1\tAda\tB-PER\t-\tann\n2\twrote\tO\t-\t-\n\n1\tYes\tO\t-\t-\n",
        "tags",
        [["Ada", "wrote"], ["Yes"]],
        [["B-PER", "O"], ["O"]],
    ),
    "upos": (CONLLU, "tags", [["de", "10 000"], ["#"]], [["ADP", "NUM"], ["SYM"]]),
    "xpos": (CONLLU, "xpos", [["de", "10 000"], ["#"]], [["S", "N"], ["F"]]),
}


def read_text(tmp_path, text, label="tags"):
    (tmp_path / "t.conll").write_bytes(text.encode())
    return read_table(tmp_path / "t.conll", [label], ReadOptions(), "the table")


def write_text(tmp_path, raw_table, rows, values, dropped_rows=()):
    update = ColumnUpdate(1, np.array(rows, int), values)
    raw_table.write_updated_copy(tmp_path / "out.conll", [update], np.array(dropped_rows, int))
    return (tmp_path / "out.conll").read_bytes().decode()


@pytest.mark.parametrize("name", FILES)
def test_sentences_are_read_and_only_updated_tags_change(tmp_path, name):
    text, label, tokens, tags = FILES[name]
    raw_table = read_text(tmp_path, text, label)
    assert raw_table.frame.select("tokens", label).to_dict(as_series=False) == {"tokens": tokens, label: tags}
    updated = write_text(tmp_path, raw_table, [0], [["B-NEW", *tags[0][1:]]])
    assert updated.replace("B-NEW", tags[0][0]) == text
    assert read_text(tmp_path, updated, label).frame[label][0][0] == "B-NEW"


def test_comments_become_columns(tmp_path):
    assert read_text(tmp_path, CONLLU).frame.drop("tokens", "tags").rows() == [("s1",), ("s2",)]


def test_dropped_sentence_takes_its_comments_and_blanked_one_reads_as_unlabeled(tmp_path):
    raw_table = read_text(tmp_path, "-DOCSTART- O\n\n# id = 1\na O\n\n# id = 2\nb O\nc B-X\n")
    updated = write_text(tmp_path, raw_table, [1], [None], dropped_rows=[0])
    assert updated == "-DOCSTART- O\n\n# id = 2\nb _\nc _\n"
    assert read_text(tmp_path, updated).frame["tags"].to_list() == [None]


@pytest.mark.parametrize(
    ("text", "message"), [("a O\nb O\nc\n", "Line 3 of t.conll"), ("", "no tagged tokens")]
)
def test_invalid_file_is_named(tmp_path, text, message):
    with pytest.raises(DutiError, match=message):
        read_text(tmp_path, text)
