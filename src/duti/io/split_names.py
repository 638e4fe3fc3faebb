"""The words that name a training or an evaluation split, in a cell, a file name or a directory name."""

import re

from duti.utils.text import split_camel_case

SPLIT_COLUMN = "split"  # the column that a source adds
TRAINING_SPLIT = "train"
TRAINING_WORDS = frozenset(["train", "training", "trainval", "trainset"])
EVALUATION_WORDS = frozenset(
    {"test", "testa", "testb", "testing", "testset", "eval", "evaluation", "holdout", "heldout"}
    | {"val", "valid", "validate", "validation", "dev", "development"}
)
SPLIT_WORDS = TRAINING_WORDS | EVALUATION_WORDS


def parse_words(text: str) -> set[str]:
    """Return the words of `text` in lower case. "hold-out" and "held out" count as one word."""
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(h[oe]ld)[\W_]out", r"\1out", split_camel_case(text))))


def is_training_split(name: str) -> bool:
    """Return whether `name` is that of a training split.

    >>> [is_training_split(name) for name in ("Training", "train_sft", "train-dev", "test", "extra")]
    [True, True, False, False, False]
    """
    words = parse_words(name)
    return bool(words & TRAINING_WORDS) and not words & EVALUATION_WORDS


def find_split_name(text: str) -> str:
    """Return the name of the split that `text` mentions, or "" if it mentions none.

    >>> [find_split_name(text) for text in ("Training/1.csv", "reviews_Test.csv", "contest.csv")]
    ['train', 'test', '']
    """
    return TRAINING_SPLIT if is_training_split(text) else "-".join(sorted(parse_words(text) & SPLIT_WORDS))
