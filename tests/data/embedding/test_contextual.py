"""Contextual vectors, from a tiny randomly initialized encoder."""

import numpy as np
import pytest

import duti
from duti.data.embedding.contextual import TokenEncoder

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c", "##a", "##b"]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """An encoder of three layers whose window has 16 positions."""
    from transformers import BertConfig, BertModel, BertTokenizer

    directory = tmp_path_factory.mktemp("encoder")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 3}
    BertModel(BertConfig(vocab_size=len(VOCABULARY), max_position_embeddings=16, **sizes)).save_pretrained(
        directory
    )
    BertTokenizer(vocab={token: index for index, token in enumerate(VOCABULARY)}).save_pretrained(directory)
    return directory


def test_word_vector_is_the_mean_of_its_subwords_in_any_batch(model_directory):
    import torch
    from transformers import BertModel

    ids = torch.tensor([[VOCABULARY.index(token) for token in ["[CLS]", "a", "##b", "c", "[UNK]", "[SEP]"]]])
    states = BertModel.from_pretrained(model_directory)(ids, output_hidden_states=True).hidden_states[2]
    states = states[0].detach().numpy()
    vectors = TokenEncoder.from_name(str(model_directory)).embed_words([["b"] * 40, [], ["ab", "c", "\0"]])
    assert np.allclose(vectors[40:], [states[1:3].mean(axis=0), states[3], states[4]], atol=0.01)
    assert np.abs(vectors[:40]).sum(axis=1).min() > 1  # the long sentence is covered to its end


def test_debug_encodes_once_with_a_cache(model_directory, tmp_path, monkeypatch):
    tokens = [["a", "b", "c" * index] for index in range(1, 30)]
    table = {"tokens": tokens, "tags": [["B-X", "O", "O"], ["B-X", "O", "B-X"]] * 14 + [["O"] * 3]}
    keywords = {"tokens": "tokens", "embed": model_directory, "embed_cache": tmp_path / "vectors.npz"}
    result = duti.debug(table, "tags", **keywords)
    monkeypatch.delattr(TokenEncoder, "embed_words")
    assert np.array_equal(duti.debug(table, "tags", **keywords).probability, result.probability)
    assert any("Encoded each token" in note for note in result.notes)


def test_directory_without_a_model_is_named(tmp_path):
    with pytest.raises(duti.DutiError, match="Cannot encode tokens with"):
        TokenEncoder.from_name(str(tmp_path)).embed_words([["a"]])
