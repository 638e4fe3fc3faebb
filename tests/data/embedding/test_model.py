"""Tests of model settings and files, with an ONNX graph that only looks up each token's vector."""

import json
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import polars as pl
import pytest

from duti import DutiError
from duti.cli.main import main
from duti.data.embedding.model import SentenceModel

TOKENS = ["[UNK]", "[CLS]", "[SEP]", "query", "red", "green", "blue"]
WEIGHTS = np.random.default_rng(0).normal(size=(len(TOKENS), 3)).astype("<f4")


def encode_message(*fields):
    """Encode (field number, value) pairs as protobuf."""

    def encode_varint(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)

    return b"".join(
        encode_varint(number << 3) + encode_varint(value)
        if isinstance(value, int)
        else encode_varint(number << 3 | 2) + encode_varint(len(value)) + value
        for number, value in fields
    )


def encode_graph():
    def encode_value_info(name, element_type, *dimensions):
        shape = encode_message(*((1, encode_message(dimension)) for dimension in dimensions))
        return encode_message(
            (1, name), (2, encode_message((1, encode_message((1, element_type), (2, shape)))))
        )

    location = encode_message((1, b"location"), (2, b"weights.bin"))
    graph = encode_message(
        (1, encode_message((1, b"weights"), (1, b"input_ids"), (2, b"vectors"), (4, b"Gather"))),
        (2, b"lookup"),
        (5, encode_message((1, len(TOKENS)), (1, 3), (2, 1), (8, b"weights"), (13, location), (14, 1))),
        (11, encode_value_info(b"input_ids", 7, (2, b"batch"), (2, b"tokens"))),
        (12, encode_value_info(b"vectors", 1, (2, b"batch"), (2, b"tokens"), (1, 3))),
    )
    return encode_message((1, 8), (7, graph), (8, encode_message((2, 13))))


def write_model(directory, modules=("Pooling",), pooling=None, transformer=None, general=None):
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {"type": "WordLevel", "vocab": {t: i for i, t in enumerate(TOKENS)}, "unk_token": "[UNK]"},
    }
    documents = {
        "tokenizer.json": tokenizer,
        "modules.json": [
            {"path": f"{index}_{name}" if index else "", "type": f"sentence_transformers.models.{name}"}
            for index, name in enumerate(["Transformer", *modules])
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": 3, **(pooling or {})},
        "sentence_bert_config.json": transformer or {},
        "config_sentence_transformers.json": general or {},
    }
    contents = {name: json.dumps(document).encode() for name, document in documents.items()}
    contents |= {"onnx/model.onnx": encode_graph(), "onnx/weights.bin": WEIGHTS.tobytes()}
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return contents


def embed_text(model, text):
    """Embed `text` beside a longer one, so that it is padded."""
    return SentenceModel.from_name(str(model)).embed_texts(np.array([text, "blue " * 9], object))[0]


TOKEN_VECTORS = WEIGHTS[[1, 4, 5, 2]]  # [CLS] red green [SEP]
PROMPT = {"prompts": {"search": "query "}, "default_prompt_name": "search"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, TOKEN_VECTORS.mean(0)),
        ({"modules": ["Pooling", "Normalize"]}, TOKEN_VECTORS.sum(0) / np.linalg.norm(TOKEN_VECTORS.sum(0))),
        ({"pooling": {"pooling_mode_cls_token": True}}, TOKEN_VECTORS[0]),
        ({"pooling": {"pooling_mode": ["lasttoken", "max"]}}, np.r_[TOKEN_VECTORS[-1], TOKEN_VECTORS.max(0)]),
        ({"pooling": {"pooling_mode": "weightedmean"}}, [0.1, 0.2, 0.3, 0.4] @ TOKEN_VECTORS),
        ({"pooling": {"pooling_mode_mean_sqrt_len_tokens": True}}, TOKEN_VECTORS.sum(0) / 2),
        ({"transformer": {"max_seq_length": 3}}, WEIGHTS[[1, 4, 2]].mean(0)),
        ({"general": PROMPT}, WEIGHTS[[1, 3, 4, 5, 2]].mean(0)),
        ({"general": PROMPT, "pooling": {"include_prompt": False}}, TOKEN_VECTORS[1:].mean(0)),
        ({"general": {"truncate_dim": 2}}, TOKEN_VECTORS.mean(0)[:2]),
    ],
)
def test_settings_are_applied(tmp_path, settings, expected):
    write_model(tmp_path, **settings)
    assert embed_text(tmp_path, "red green") == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"modules": ["Pooling", "Dense"]}, "Dense"),
        ({"pooling": {"pooling_mode": "median"}}, "median"),
        ({"general": {"default_prompt_name": "absent"}}, "absent"),
    ],
)
def test_unsupported_settings_raise(tmp_path, settings, message):
    write_model(tmp_path, **settings)
    with pytest.raises(DutiError, match=message):
        embed_text(tmp_path, "red")


def test_settings_and_external_data_are_downloaded_once(tmp_path, monkeypatch):
    contents = write_model(tmp_path / "remote", pooling={"pooling_mode": "cls"})
    snapshot, revisions = tmp_path / "snapshots" / "c0ffee", []

    def download(repository, name, revision):
        """Link to a blob, as the hub's cache does."""
        revisions.append(revision)
        (blob := tmp_path / f"blob{len(revisions)}").write_bytes(contents[name])
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / name).symlink_to(blob)
        return str(snapshot / name)

    def find_cached(repository, name, revision):
        return str(snapshot / name) if (snapshot / name).exists() else None

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", find_cached)
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", lambda *_: tmp_path)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda _: SimpleNamespace(size=1))
    for online in (True, False):
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", online and download)
        monkeypatch.setattr(huggingface_hub, "list_repo_files", online and (lambda *_, **__: list(contents)))
        assert embed_text("some/model@v2", "red") == pytest.approx(WEIGHTS[1])
    assert revisions == ["v2", *["c0ffee"] * (len(contents) - 1)]


def test_vectors_are_cached_until_the_text_weights_or_settings_change(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_model(Path("model"))
    texts = [" ".join(words) for words in np.random.default_rng(0).choice(TOKENS[4:], (40, 6))]
    table = pl.DataFrame({"text": texts, "kind": ["a", "b"] * 20})
    table.write_csv("t.csv")
    arguments = ["check", "t.csv", "--label", "kind", "--embed-model", "model"]
    cache = Path("duti-out/sentence-vectors.npz")

    def rerun_and_compare_cache():
        """Return whether the content and the modification time of the cache change."""
        before = cache.read_bytes(), cache.stat().st_mtime_ns
        assert main(arguments) == 0
        return (cache.read_bytes() != before[0], cache.stat().st_mtime_ns != before[1])

    assert main(arguments) == 0
    assert rerun_and_compare_cache() == (False, False)
    write_model(Path("model"), pooling={"pooling_mode": "max"})
    assert rerun_and_compare_cache() == (True, True)
    Path("model/onnx/weights.bin").write_bytes((2 * WEIGHTS).tobytes())
    assert rerun_and_compare_cache() == (True, True)
    table[1:].write_csv("t.csv")
    assert rerun_and_compare_cache() == (True, True)
    cache.write_text("something else")
    assert main(arguments) == 2 and "Move or delete it" in capsys.readouterr().err
