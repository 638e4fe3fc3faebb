"""A synthetic corpus of named entities, with a planted pattern."""

import numpy as np
import polars as pl

NAMES = {
    "PER": ["Ada King", "Bo", "Cy Twombly", "Di", "Ed van Dam", "Flo"],
    "LOC": ["Oslo", "New York", "Lima", "Cape Town", "Rome"],
}
TEMPLATES = [
    "PER flew to LOC on day DAY .",
    "on day DAY PER met PER and/or nobody",
    "the river in LOC rose by DAY feet",
    "nothing happened on day DAY",
]


def build_sentences(count=200):
    """Return a table in which the source "b" left out every LOC span, and its true tags."""
    rng, rows = np.random.default_rng(0), []
    for index in range(count):
        tokens, tags, source = [], [], "abc"[index % 3]
        for word in TEMPLATES[index % 4].split():
            words = (
                str(rng.choice(NAMES[word])).split() if word in NAMES else [word.replace("DAY", str(index))]
            )
            tokens += words
            tags += [f"B-{word}"] + [f"I-{word}"] * (len(words) - 1) if word in NAMES else ["O"]
        given = ["O" if source == "b" and tag.endswith("LOC") else tag for tag in tags]
        rows.append({"id": index, "source": source, "tokens": tokens, "tags": given, "truth": tags})
    table = pl.DataFrame(rows)
    return table.drop("truth"), table["truth"].to_list()


def format_conll(tokens, tags, line_ending="\n"):
    blocks = (
        "".join(f"{word} X {tag}\n" for word, tag in zip(*pair, strict=True))
        for pair in zip(tokens, tags, strict=True)
    )
    return ("-DOCSTART- -X- O\n\n" + "\n".join(blocks)).replace("\n", line_ending)
