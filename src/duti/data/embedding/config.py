"""A sentence model's settings, as sentence-transformers saves them, and the pooling modes they name."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from duti.data.embedding.files import TOKENIZER_FILE
from duti.utils.arrays import Floats, Ints

DEFAULT_MAX_TOKENS = 512  # for a model that states no limit
UNLIMITED_TOKENS = 10**9  # transformers saves "no limit" as a larger number
SUPPORTED_MODULES = (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])
# Each function takes vectors of shape (tokens, dimensions) and the tokens' positions, counted from 1.
POOLING_FUNCTIONS: dict[str, Callable[[Floats, Ints], Floats]] = {
    "cls": lambda vectors, _: vectors[0],
    "max": lambda vectors, _: vectors.max(axis=0),
    "mean": lambda vectors, _: vectors.mean(axis=0),
    "mean_sqrt_len_tokens": lambda vectors, _: vectors.sum(axis=0) / np.sqrt(len(vectors)),
    "weightedmean": lambda vectors, positions: positions @ vectors / positions.sum(),
    "lasttoken": lambda vectors, _: vectors[-1],
}
# The older form of `pooling_mode`, in the order of concatenation.
POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


@dataclass(frozen=True)
class ModelConfig:
    """The settings that turn a text into tokens, and the token vectors into one sentence vector."""

    pooling_modes: tuple[str, ...]
    normalize: bool
    max_tokens: int
    truncation_side: str
    prompt: str  # prepended to each text
    include_prompt: bool  # whether its tokens are pooled
    lowercase: bool
    dimension_count: int | None  # the leading dimensions that are kept; None for all


def read_model_config(directory: Path) -> ModelConfig:
    """Read the settings in `directory`; raise `ValueError` for those that cannot be applied.

    A plain export, with no such files, gets mean pooling and normalization.
    """

    def read_json(name: str) -> Any:
        return json.loads((directory / name).read_bytes()) if (directory / name).exists() else {}

    modules = read_json("modules.json")
    module_types = [module["type"].rpartition(".")[2] for module in modules]
    if modules and module_types not in SUPPORTED_MODULES:
        raise ValueError(f"modules.json may list Transformer, Pooling and Normalize; got {module_types}")
    pooling_name = f"{modules[1]['path'] if modules else '1_Pooling'}/config.json"
    if not (pooling := read_json(pooling_name)) and modules:
        raise ValueError(f"{pooling_name} is missing")
    general = read_json("config_sentence_transformers.json")
    transformer = read_json("sentence_bert_config.json")
    if general.get("model_type", "SentenceTransformer") != "SentenceTransformer":
        raise ValueError(f"model_type must be SentenceTransformer; got {general['model_type']!r}")
    if transformer.get("processing_kwargs") or "message" in transformer.get("modality_config", {}):
        raise ValueError(
            "processing_kwargs and chat templates in sentence_bert_config.json are not supported"
        )
    prompt_name, prompts = general.get("default_prompt_name"), general.get("prompts") or {}
    if prompt_name and prompt_name not in prompts:
        raise ValueError(f"default_prompt_name must be one of {list(prompts)}; got {prompt_name!r}")

    tokenizer = read_json("tokenizer_config.json")
    # sentence-transformers overrides the truncation in tokenizer.json.
    truncation = {} if modules else read_json(TOKENIZER_FILE).get("truncation") or {}
    limits = [tokenizer.get("model_max_length"), read_json("config.json").get("max_position_embeddings")]
    model_limit = min((n for n in limits if n and 0 < n < UNLIMITED_TOKENS), default=DEFAULT_MAX_TOKENS)
    return ModelConfig(
        pooling_modes=_parse_pooling_modes(pooling),
        normalize=not modules or "Normalize" in module_types,
        max_tokens=int(transformer.get("max_seq_length") or truncation.get("max_length") or model_limit),
        truncation_side=(tokenizer.get("truncation_side") or truncation.get("direction") or "right").lower(),
        prompt=prompts.get(prompt_name) or "",
        include_prompt=pooling.get("include_prompt", True),
        lowercase=bool(transformer.get("do_lower_case")),
        dimension_count=general.get("truncate_dim"),
    )


def _parse_pooling_modes(pooling: dict[str, Any]) -> tuple[str, ...]:
    """Return the modes in the pooling module's config, in either of its forms. The default is the mean."""
    configured = pooling.get("pooling_mode") or [
        mode for flag, mode in POOLING_FLAGS.items() if pooling.get(flag)
    ]
    modes = (configured,) if isinstance(configured, str) else tuple(configured) or ("mean",)
    if not POOLING_FUNCTIONS.keys() >= set(modes):
        raise ValueError(f"pooling_mode must be among {list(POOLING_FUNCTIONS)}; got {configured!r}")
    return modes


def pool_tokens(vectors: Floats, modes: tuple[str, ...], skipped_count: int) -> Floats:
    """Return the concatenation of the token `vectors` pooled in each of `modes`.

    The first `skipped_count` tokens are excluded. If none remain, the result is all zeros.
    """
    positions = np.arange(skipped_count, len(vectors)) + 1
    if not len(positions):
        return np.zeros(len(modes) * vectors.shape[1], np.float32)
    included = vectors[skipped_count:].astype(np.float32, copy=False)
    return np.concatenate([POOLING_FUNCTIONS[mode](included, positions) for mode in modes])
