"""Tests with the default sentence model, which is downloaded once. They are skipped if that fails."""

import json
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import polars as pl
import pytest

import duti
from duti.cli.main import main
from duti.data import embedding
from duti.data.embedding import files
from duti.data.embedding.model import SentenceModel, _load_runtime

ANIMALS = (
    "cat dog horse cow sheep goat pig rabbit mouse lion tiger bear wolf fox deer zebra camel otter owl duck"
)
FOODS = (
    "bread rice pasta cheese butter soup salad pizza cake honey yogurt noodles pie toast jam stew curry tofu"
)


@pytest.fixture(scope="module")
def model():
    try:
        return SentenceModel.from_name(embedding.DEFAULT_MODEL)
    except duti.DutiError as error:
        pytest.skip(str(error))


def test_vectors_are_semantic_and_independent_of_batch(model):
    texts = np.array(["a small kitten", "a little cat", "quarterly tax return", "", "word " * 900], object)
    vectors = model.embed_texts(texts)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert vectors[0] @ vectors[1] > 0.7 > 0.2 > vectors[0] @ vectors[2]
    assert model.embed_texts(texts[:1])[0] == pytest.approx(vectors[0], abs=1e-5)


def test_embeddings_find_error_that_word_counts_cannot(model):
    nouns = [*ANIMALS.split(), *FOODS.split()]  # each occurs once, so word counts are uninformative
    kinds = ["animal" if noun in ANIMALS.split() else "food" for noun in nouns]
    train = pl.DataFrame({"text": [f"this is {noun}" for noun in nouns], "kind": ["food", *kinds[1:]]})
    result = duti.debug(train, "kind", embed=True)
    assert result.rank[0] == 1
    assert [column.kind for column in result.table.dataset.columns] == ["text", "vector"]
    assert embedding.DEFAULT_MODEL in result.to_html()


def test_model_directory_is_saved_in_settings(model, tmp_path, monkeypatch):
    (tmp_path / "local" / "onnx").mkdir(parents=True)
    tokenizer_path, graph_path = model.directory / files.TOKENIZER_FILE, model.directory / files.GRAPH_FILE
    (tmp_path / "local" / "onnx" / "model.onnx").symlink_to(graph_path)
    untruncated = json.loads(tokenizer_path.read_bytes()) | {"truncation": None}
    (tmp_path / "local" / "tokenizer.json").write_text(json.dumps(untruncated))
    texts = [*(f"this is {noun}" for noun in [*ANIMALS.split(), *FOODS.split()]), "pie " * 900]
    pl.DataFrame({"text": texts, "kind": ["a"] * 20 + ["b"] * 19}).write_csv(tmp_path / "nouns.csv")
    monkeypatch.chdir(tmp_path)
    assert main(["check", "nouns.csv", "--label", "kind", "--embed-model", "local"]) == 0
    assert json.loads(Path("duti-out/settings.json").read_text())["embed"] == str(tmp_path / "local")
    assert str(tmp_path / "local") in Path("duti-out/report.html").read_text()


def test_directory_without_model_raises(tmp_path):
    with pytest.raises(duti.DutiError, match=r"tokenizer\.json and onnx/model\.onnx"):
        SentenceModel.from_name(str(tmp_path))


def test_cached_model_needs_no_network(model, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", None)
    assert SentenceModel.from_name(embedding.DEFAULT_MODEL) == model


def test_table_without_text_loads_no_model(loans, monkeypatch):
    monkeypatch.setattr(embedding, "SentenceModel", None)
    result = duti.debug(loans.train, "decision", id="id", embed=True)
    assert "Embedded nothing: no column holds free text." in result.notes


def test_failed_download_raises(monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", raise_connection_error)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_connection_error)
    with pytest.raises(duti.DutiError, match="Cannot download"):
        SentenceModel.from_name(embedding.DEFAULT_MODEL)


def test_error_names_missing_extra(model, monkeypatch):
    _load_runtime.cache_clear()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(duti.DutiError, match=r"pip install .\.\[text\]"):
        model.embed_texts(np.array(["hello"], object))


def test_optional_dependencies_are_imported_lazily():
    code = (
        "import sys, duti; duti.debug; print({'huggingface_hub', 'onnxruntime', 'dask'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_vector_cache_is_no_more_readable_than_table(model, tmp_path):
    texts = [f"this is {noun}" for noun in [*ANIMALS.split(), *FOODS.split()]]
    pl.DataFrame({"text": texts, "kind": ["a", "b"] * 19}).write_csv(train := tmp_path / "train.csv")
    train.chmod(0o600)
    duti.debug(train, "kind", embed=True, embed_cache=tmp_path / "vectors.npz")
    assert (tmp_path / "vectors.npz").stat().st_mode & 0o077 == 0
