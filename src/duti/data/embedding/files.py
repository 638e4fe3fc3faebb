"""The files of a pretrained model, in a local directory or in the Hugging Face cache."""

import json
import logging
import mmap
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from duti.errors import DutiError
from duti.utils.files import compute_digest, write_atomically

log = logging.getLogger(__name__)

DEFAULT_MODEL = (
    "Xenova/all-MiniLM-L6-v2@751bff37182d3f1213fa05d7196b954e230abad9"  # pinned, for reproducibility
)
MIN_ANNOUNCED_BYTES = 5_000_000  # smaller files are settings and vocabularies
TOKENIZER_FILE, GRAPH_FILE = "tokenizer.json", "onnx/model.onnx"
MODEL_REQUIREMENTS = f"Name a text encoder that has the files {TOKENIZER_FILE} and {GRAPH_FILE}."
CONFIG_NAME_REGEX = re.compile(r"(modules|config_sentence_transformers|\w+_config|([^/]+/)?config)\.json")
# In ONNX's protobuf, a tensor's `external_data` entry with the key "location", up to its value's length.
LOCATION_ENTRY_REGEX = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])")


def fetch_model_files(model: str, file_names: Sequence[str]) -> Path:
    """Return the directory `model`, or that in the Hugging Face cache with `file_names` of one revision.

    The network is used only for what the cache lacks. The first file must be at the repository's root.
    """
    if Path(model).is_dir():
        return Path(model)
    repository, _, revision = model.partition("@")
    directory = fetch_file(repository, file_names[0], revision or None).parent
    for name in file_names[1:]:
        fetch_file(repository, name, directory.name)
    return directory


def fetch_model_directory(model: str) -> Path:
    """Return the directory with all files of the sentence model `model`. See `fetch_model_files`."""
    directory = fetch_model_files(model, [TOKENIZER_FILE])
    if Path(model).is_dir():
        return directory
    repository, commit = model.partition("@")[0], directory.name
    # The default model has no sentence-transformers settings.
    for name in (
        () if model == DEFAULT_MODEL else filter(CONFIG_NAME_REGEX.fullmatch, _list_files(repository, commit))
    ):
        fetch_file(repository, name, commit)
    for name in list_external_data(fetch_file(repository, GRAPH_FILE, commit)):
        fetch_file(repository, name, commit)
    return directory


def fetch_file(repository: str, name: str, revision: str | None) -> Path:
    """Return the path of the file `name` in the Hugging Face cache, downloading it if it is absent."""
    from huggingface_hub import (
        constants,
        get_hf_file_metadata,
        hf_hub_download,
        hf_hub_url,
        try_to_load_from_cache,
    )

    try:
        if isinstance(cached := try_to_load_from_cache(repository, name, revision=revision), str):
            return Path(cached)
        size = get_hf_file_metadata(hf_hub_url(repository, name, revision=revision)).size or 0
        if size >= MIN_ANNOUNCED_BYTES:  # as a warning, which Python shows by default
            log.warning(
                "Downloading the model %s (%.0f MB) into %s", repository, size / 1e6, constants.HF_HUB_CACHE
            )
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the hub's own errors and its HTTP client's share no base class
        raise _create_download_error(repository, name, error) from error


def _list_files(repository: str, commit: str) -> list[str]:
    """Return the file names of `commit`.

    They are cached because, offline, a file that the model lacks looks like one that is not yet downloaded.
    """
    from huggingface_hub import cached_assets_path, constants, list_repo_files

    if constants.HF_HUB_OFFLINE:  # the user declares that the cache is complete
        return []
    path = cached_assets_path("duti", repository) / f"{commit}.json"
    if not path.exists():
        try:
            names = list_repo_files(repository, revision=commit)
        except Exception as error:
            raise _create_download_error(repository, "the file list", error) from error
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(names))
    return json.loads(path.read_bytes())


def _create_download_error(repository: str, name: str, error: Exception) -> DutiError:
    return DutiError(
        f"Cannot download {name} of the model {repository} ({type(error).__name__}). Check the name "
        "and connect to huggingface.co once, or pass vectors of your own as embeddings."
    )


def list_external_data(graph: Path) -> list[str]:
    """Return the files that hold the weights of the ONNX file `graph`, relative to the model's directory."""
    locations = set()
    with graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for match in LOCATION_ENTRY_REGEX.finditer(content):
            length = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(match[1]))  # a varint
            locations.add(PurePosixPath(content[match.end() : match.end() + length].decode()))
    if any(location.is_absolute() or ".." in location.parts for location in locations):
        raise DutiError(f"{graph} keeps weights outside its directory. Export it with the weights beside it.")
    return sorted(str(PurePosixPath(GRAPH_FILE).parent / location) for location in locations)


def compute_weight_digests(directory: Path) -> tuple[str, ...]:
    """Return the SHA-256 of the tokenizer, the graph and each external data file."""
    names = TOKENIZER_FILE, GRAPH_FILE, *list_external_data(directory / GRAPH_FILE)
    return compute_file_digests(directory, names)


def compute_file_digests(directory: Path, file_names: Sequence[str]) -> tuple[str, ...]:
    """Return the SHA-256 of each of `file_names`. A process reads a file again only if it has changed."""
    paths = [directory / name for name in file_names]
    return tuple(
        _compute_digest(path.resolve(), path.stat().st_size, path.stat().st_ctime_ns) for path in paths
    )


@cache
def _compute_digest(path: Path, size: int, change_time_ns: int) -> str:
    """Return the SHA-256 of `path`. `size` and `change_time_ns` serve only as the cache key."""
    return compute_digest(path)
