"""A sentence model run with ONNX Runtime."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from duti.data.embedding.config import ModelConfig, pool_tokens, read_model_config
from duti.data.embedding.files import (
    GRAPH_FILE,
    MODEL_REQUIREMENTS,
    TOKENIZER_FILE,
    compute_weight_digests,
    fetch_model_directory,
)
from duti.errors import DutiError
from duti.utils.arrays import Floats
from duti.utils.text import factorize

log = logging.getLogger(__name__)

SUPPORTED_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}
MAX_BATCH_TEXTS = 32  # of similar length; larger batches are no faster on a CPU, and take more memory
MAX_BATCH_TOKENS = 32 * 512  # so that a model with a long context gets fewer texts at once


@dataclass(frozen=True)
class SentenceModel:
    """Everything that determines a text's vector. The weights are loaded lazily, by `embed_texts`."""

    name: str
    directory: Path
    config: ModelConfig
    weight_digests: tuple[str, ...]

    @classmethod
    def from_name(cls, name: str) -> "SentenceModel":
        """Find the model in the directory `name`, or as owner/name[@revision] on the Hugging Face Hub."""
        with _translate_errors(name):
            directory = fetch_model_directory(name)
            return cls(name, directory, read_model_config(directory), compute_weight_digests(directory))

    def embed_texts(self, texts: NDArray[np.object_]) -> Floats:
        """Return the vectors of `texts`, with shape (texts, dimensions)."""
        config, (tokenizer, session) = self.config, _load_runtime(self)
        log.info("Embedding the text")
        distinct_texts, text_index = factorize(pl.Series(texts.tolist(), dtype=pl.String))
        inputs = ["", config.prompt, *(config.prompt + text for text in distinct_texts)]
        inputs = [text.lower() for text in inputs] if config.lowercase else inputs
        # The empty text yields only the special tokens.
        special_ids, prompt_ids, *token_ids = (
            encoding.ids for encoding in tokenizer.encode_batch_fast(inputs)
        )
        skipped_count = 0
        if config.prompt and not config.include_prompt:
            # A final special token, such as [SEP], is not part of the prompt: it follows the text.
            skipped_count = len(prompt_ids) - int(prompt_ids[-1] in special_ids)
        lengths = np.array([len(ids) for ids in token_ids])
        dimension_count = session.get_outputs()[0].shape[-1] * len(config.pooling_modes)
        vectors = np.empty((len(distinct_texts), dimension_count), np.float32)
        batch_size = int(np.clip(MAX_BATCH_TOKENS // lengths.max(initial=1), 1, MAX_BATCH_TEXTS))
        order = np.argsort(lengths, kind="stable")
        for batch in np.split(order, np.arange(batch_size, len(lengths), batch_size)):
            with _translate_errors(self.name):
                outputs = _run_batch(session, [token_ids[row] for row in batch])
            for row, output in zip(batch, outputs, strict=True):
                vectors[row] = pool_tokens(output[: lengths[row]], config.pooling_modes, skipped_count)
        if config.normalize:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors[text_index, : config.dimension_count]


def _run_batch(session: Any, token_ids: list[Any]) -> Floats:
    """Return the token vectors, with shape (texts, longest length, dimensions)."""
    lengths = np.array([len(ids) for ids in token_ids])
    positions = np.arange(lengths.max(initial=1), dtype=np.int64)
    mask = (positions < lengths[:, None]).astype(np.int64)
    ids = np.zeros_like(mask)
    ids[mask > 0] = np.concatenate(token_ids)
    feed = {
        "input_ids": ids,
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(ids),
        "position_ids": positions * mask,
    }
    return session.run(None, {entry.name: feed[entry.name] for entry in session.get_inputs()})[0]


@lru_cache(maxsize=1)
def _load_runtime(model: SentenceModel) -> tuple[Any, Any]:
    """Return the tokenizer and the inference session."""
    with _translate_errors(model.name):
        import onnxruntime
        from tokenizers import Tokenizer

        options, threads = onnxruntime.SessionOptions(), os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0  # 0 takes every core
        graph = str(model.directory / GRAPH_FILE)
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        tokenizer = Tokenizer.from_file(str(model.directory / TOKENIZER_FILE))
        tokenizer.no_padding()
        tokenizer.enable_truncation(model.config.max_tokens, direction=model.config.truncation_side)
        shape, inputs = session.get_outputs()[0].shape, {entry.name for entry in session.get_inputs()}
        if len(shape) != 3 or not isinstance(shape[-1], int):
            raise ValueError(f"its output must have shape (batch, tokens, dimensions); got {shape}")
        if not inputs <= SUPPORTED_INPUTS:
            raise ValueError(f"its inputs must be among {sorted(SUPPORTED_INPUTS)}; got {sorted(inputs)}")
        return tokenizer, session


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    """Convert any error from loading or running the model `name` into a `DutiError`."""
    try:
        yield
    except DutiError:
        raise
    except ImportError as error:
        raise DutiError(
            f"Embedding text needs {error.name}. In duti's clone, run: pip install '.[text]'"
        ) from error
    except Exception as error:  # the errors of onnxruntime and tokenizers share no base class
        raise DutiError(
            f"Cannot use the sentence model {name}: {error}. {MODEL_REQUIREMENTS} "
            "Or pass its vectors as embeddings."
        ) from error
