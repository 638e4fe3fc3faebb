"""Access to the `torch` extra, which the core install lacks."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from duti.errors import DutiError


def require_torch_extra(purpose: str) -> None:
    """Raise `DutiError` with the install command if the extra is missing. `purpose` starts the message."""
    for package in ("torch", "transformers"):
        if find_spec(package) is None:
            raise DutiError(f"{purpose} needs {package}. In duti's clone, run: pip install '.[torch]'")


def select_device() -> Any:
    """Return the `torch.device` of the GPU if there is one, and otherwise of the CPU."""
    import torch

    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def load_pretrained_network(directory: Path, **config_values: Any) -> Any:
    """Return the model of transformers in `directory`, ready for inference on `select_device()`.

    `config_values` override its configuration. Raise `ValueError` if its file lacks a weight.
    """
    import torch
    from transformers import AutoModel

    with silence_transformers():
        network, loading_info = AutoModel.from_pretrained(
            directory, dtype=torch.float32, trust_remote_code=False, output_loading_info=True, **config_values
        )
    # transformers initializes missing weights randomly. The pooler is not used.
    if missing_names := sorted(name for name in loading_info["missing_keys"] if "pooler" not in name):
        raise ValueError(f"model.safetensors lacks {missing_names[0]}")
    return network.to(select_device()).eval()


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Hide the progress bar and the list of unused weights that loading a model prints."""
    from transformers.utils import logging

    verbosity, has_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_progress_bar:
            logging.enable_progress_bar()
