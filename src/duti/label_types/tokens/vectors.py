"""The contextual vectors that `embed` adds to the features of tokens."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from duti.data.embedding import compute_with_cache
from duti.data.embedding.contextual import DEFAULT_TOKEN_MODEL, TokenEncoder
from duti.label_types.tokens.codec import unescape_text
from duti.label_types.tokens.model.features import whiten_vectors
from duti.utils.arrays import Floats


def embed_tokens(
    sentences: Sequence[list[str]],
    embed: bool | str,
    cache_path: str | Path | None,
    source_paths: Iterable[Path],
) -> tuple[Floats, str]:
    """Return a whitened vector for each token, and a note. The arguments are as in `add_text_embeddings`."""
    encoder = TokenEncoder.from_name(DEFAULT_TOKEN_MODEL if embed is True else str(embed))

    def compute_vectors() -> Floats:
        words = [[*map(unescape_text, tokens)] for tokens in sentences]
        return whiten_vectors(encoder.embed_words(words))

    vectors = (
        compute_with_cache(
            [encoder.compute_digests(), sentences], compute_vectors, Path(cache_path), source_paths
        )
        if cache_path
        else compute_vectors()
    )
    return vectors, f"Encoded each token in its sentence with the model {encoder.name}."
