"""A contextual vector for each word of a sentence, from a pretrained text encoder run with PyTorch."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from duti.data.embedding.files import TOKENIZER_FILE, compute_file_digests, fetch_model_files
from duti.errors import translate_errors
from duti.utils.arrays import Floats, Ints
from duti.utils.progress import create_progress_bar
from duti.utils.torch_runtime import load_pretrained_network, require_torch_extra, silence_transformers

# Cased, with no unknown words, and not fine-tuned on any tag set.
DEFAULT_TOKEN_MODEL = "FacebookAI/roberta-base@e2da8e2f811d1448a5b465c236feacd80ffbac7b"
MODEL_FILES = ("config.json", TOKENIZER_FILE, "tokenizer_config.json", "model.safetensors")
# The last layers specialize in the pretraining task, so they are not run. These two are averaged.
LAYER_FRACTIONS = (1 / 2, 2 / 3)
MAX_WINDOW_SUBWORDS = 256  # attention is quadratic, and more context adds little
WINDOW_STRIDE_FRACTION = 0.75
CPU_BATCH_SUBWORDS, GPU_BATCH_SUBWORDS = 1024, 16_384


class _Window(NamedTuple):
    """Consecutive subwords of one sentence."""

    ids: Ints
    word_indices: Ints  # of each subword, among the words of all sentences


@dataclass(frozen=True)
class TokenEncoder:
    """A text encoder's files. PyTorch and the weights are loaded by `embed_words`."""

    name: str
    directory: Path

    @classmethod
    def from_name(cls, name: str) -> "TokenEncoder":
        """Find the model in the directory `name`, or as owner/name[@revision] on the Hugging Face Hub."""
        require_torch_extra("Encoding tokens")
        return cls(name, fetch_model_files(name, MODEL_FILES))

    def compute_digests(self) -> tuple[str, ...]:
        """Return the SHA-256 of each file that determines the vectors."""
        with _translate_errors(self.name):
            return compute_file_digests(self.directory, MODEL_FILES)

    def embed_words(self, sentences: Sequence[Sequence[str]]) -> Floats:
        """Return the mean vector of each word's subwords, shape (words, dimensions), in half precision.

        A sentence that exceeds the model's window is encoded in overlapping parts.
        """
        import torch
        from transformers import AutoConfig, AutoTokenizer

        with _translate_errors(self.name):
            with silence_transformers():
                tokenizer = AutoTokenizer.from_pretrained(self.directory, add_prefix_space=True)
                config = AutoConfig.from_pretrained(self.directory, trust_remote_code=False)
            layers = [max(round(fraction * config.num_hidden_layers), 1) for fraction in LAYER_FRACTIONS]
            network = load_pretrained_network(self.directory, num_hidden_layers=layers[-1])
            prefix, suffix = _find_special_ids(tokenizer)
            # RoBERTa reserves two of its positions.
            limits = (
                tokenizer.model_max_length,
                getattr(config, "max_position_embeddings", MAX_WINDOW_SUBWORDS) - 2,
            )
            windows = _split_windows(
                sentences, tokenizer, min(*limits, MAX_WINDOW_SUBWORDS) - len(prefix + suffix)
            )
            subword_counts = np.bincount(np.concatenate([window.word_indices for window in windows]))
            vectors = np.zeros((len(subword_counts), config.hidden_size), np.float16)
            batch_subwords = CPU_BATCH_SUBWORDS if network.device.type == "cpu" else GPU_BATCH_SUBWORDS
            with create_progress_bar("Encoding", int(subword_counts.sum())) as bar, torch.inference_mode():
                for batch in _iter_batches(windows, batch_subwords):
                    inputs = {"input_ids": [prefix + window.ids.tolist() + suffix for window in batch]}
                    inputs = tokenizer.pad(inputs, padding_side="right", return_tensors="pt").to(
                        network.device
                    )
                    states = network(**inputs, output_hidden_states=True).hidden_states
                    outputs = torch.stack([states[layer] for layer in layers]).mean(0)[:, len(prefix) :]
                    for window, output in zip(batch, outputs.cpu().numpy(), strict=True):
                        words, starts = np.unique(window.word_indices, return_index=True)
                        sums = np.add.reduceat(output[: len(window.ids)], starts)
                        vectors[words] += sums / subword_counts[words, None]
                        bar.update(len(window.ids))
        return vectors


def _find_special_ids(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Return the ids that `tokenizer` puts before and after a sentence."""
    encoding = tokenizer(["a"], is_split_into_words=True)
    ids = encoding["input_ids"]
    indices = [i for i, word in enumerate(encoding.word_ids()) if word is not None]
    return ids[: indices[0]], ids[indices[-1] + 1 :]


def _split_windows(sentences: Sequence[Sequence[str]], tokenizer: Any, window_size: int) -> list[_Window]:
    """Return windows of at most `window_size` subwords that cover every word."""
    words = list(dict.fromkeys(word for sentence in sentences for word in sentence))
    encodings = tokenizer(
        [[word] for word in words], is_split_into_words=True, add_special_tokens=False, verbose=False
    )
    # A tokenizer may drop all characters of a word, such as control characters.
    ids_by_word = {
        word: ids or [tokenizer.unk_token_id] for word, ids in zip(words, encodings["input_ids"], strict=True)
    }
    windows, word_count, stride = [], 0, max(int(WINDOW_STRIDE_FRACTION * window_size), 1)
    for sentence in filter(None, sentences):
        pieces = [ids_by_word[word] for word in sentence]
        ids = np.concatenate(pieces)
        word_indices = word_count + np.repeat(range(len(pieces)), [*map(len, pieces)])
        last_start = max(len(ids) - window_size, 0)
        for start in (*range(0, last_start, stride), last_start):
            windows.append(
                _Window(ids[start : start + window_size], word_indices[start : start + window_size])
            )
        word_count += len(sentence)
    return windows


def _iter_batches(windows: list[_Window], max_subwords: int) -> Iterator[list[_Window]]:
    """Yield batches of windows of similar length, so that little of a batch is padding."""
    windows, start = sorted(windows, key=lambda window: -len(window.ids)), 0
    while start < len(windows):
        size = max(max_subwords // len(windows[start].ids), 1)
        yield windows[start : start + size]
        start += size


def _translate_errors(name: str) -> AbstractContextManager[None]:
    return translate_errors(
        f"Cannot encode tokens with {name}",
        f"Name a text encoder of transformers that has the files {', '.join(MODEL_FILES)}.",
    )
