import numpy as np
import polars as pl
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from duti.data.features.vocabulary import Vocabulary
from duti.data.table import load_table


def make_texts(*lines):
    return np.array(lines, dtype=object)


def test_word_and_pair_weights_match_scikit_learn():
    rng = np.random.default_rng(0)
    lines = [" ".join(rng.choice(["a", "be", "cat", "dog", "elk", "fox"], 6)) for _ in range(20)]

    def extract_terms(line):
        words = line.split()
        return [*words, *map(" ".join, zip(["^", *words], words, strict=False))]

    expected = TfidfVectorizer(analyzer=extract_terms, min_df=2, sublinear_tf=True).fit_transform(lines)
    actual = Vocabulary.from_texts(make_texts(*lines))(make_texts(*lines))
    np.testing.assert_allclose((actual @ actual.T).toarray(), (expected @ expected.T).toarray(), atol=1e-5)


def test_word_indices_are_case_insensitive():
    lines = make_texts("LATE again", "not late", "lately fine", "fine", "")
    vocabulary = Vocabulary.from_texts(lines)
    assert set(vocabulary.word_indices) == {"late", "fine"}
    assert (vocabulary(lines).toarray()[:, vocabulary.word_indices["late"]] > 0).tolist() == [1, 1, 0, 0, 0]


def test_inflections_are_similar_and_word_order_matters():
    vocabulary = Vocabulary.from_texts(make_texts(*["dog bit man", "man bit dog", "shipping"] * 2))
    forward, backward, shipping, shipped = vocabulary(
        make_texts("dog bit man", "man bit dog", "shipping", "shipped")
    ).toarray()
    assert 0 < forward @ backward < 0.9 and shipping @ shipped > 0.4 and forward @ shipping == 0


def test_scripts_without_spaces_are_split_into_characters():
    assert set(Vocabulary.from_texts(make_texts("猫が好き", "犬が好き")).word_indices) == {"が", "好", "き"}


def test_han_characters_after_a_digit_or_letter_are_split_too():
    assert set(Vocabulary.from_texts(make_texts("第3个很好", "iPhone很好")).word_indices) == {"很", "好"}


@pytest.mark.parametrize("training_texts", [("red hat", "red cap"), ("one", "two"), ("", "")])
def test_empty_and_unknown_texts_are_rows_of_zeros(training_texts):
    matrix = Vocabulary.from_texts(make_texts(*training_texts))(make_texts("", "zebra", "..."))
    assert matrix.shape[0] == 3 and matrix.nnz == 0


def test_character_keeps_its_combining_marks():
    assert set(Vocabulary.from_texts(make_texts("ที่นี่ok", "นี่ที่ ok", "हिन्दी", "हिन्दी")).word_indices) == {
        "ที่",
        "นี่",
        "ok",
        "हिन्दी",
    }


@pytest.mark.parametrize(
    "words",
    [
        "แมว สุนัข ปลา ข้าว น้ำ บ้าน",
        "ແມວ ໝາ ປາ ເຂົ້າ ນ້ຳ ເຮືອນ",
        "ឆ្មា ឆ្កែ ត្រី បាយ ទឹក ផ្ទះ",
        "ကြောင် ခွေး ငါး ထမင်း ရေ အိမ်",
        "ཞི་མི་ ཁྱི་ ཉ་ འབྲས་ ཆུ་ ཁང་པ་",
        "小猫 小狗 金鱼 米饭 喝水 房子",
        "ねこ イヌ 魚 ごはん 水 いえ",
    ],
    ids=["Thai", "Lao", "Khmer", "Burmese", "Tibetan", "Chinese", "Japanese"],
)
def test_sentences_without_spaces_are_text_and_single_words_are_categories(words):
    sampled = np.random.default_rng(0).choice(words.split(), (120, 8))
    frame = pl.DataFrame({"text": list(map("".join, sampled)), "word": sampled[:, 0], "y": ["a", "b"] * 60})
    text, word = load_table(frame, "y").dataset.columns
    assert (text.kind, word.kind) == ("text", "category")
    assert Vocabulary.from_texts(text.values)(text.values).sum(axis=1).min() > 0


def test_text_column_without_features_adds_a_note():
    emoji = [f"{chr(0x1F400 + row)} {chr(0x1F600 + row)}" for row in range(40)]
    frame = pl.DataFrame({"emoji": emoji, "text": [f"row {n}" for n in range(40)], "y": ["a", "b"] * 20})
    (note,) = (note for note in load_table(frame, "y").dataset.notes if "no word features" in note)
    assert "'emoji'" in note and "'text'" not in note
