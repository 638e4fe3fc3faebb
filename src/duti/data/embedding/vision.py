"""A pretrained vision model, run with PyTorch."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from duti.data.embedding.files import compute_file_digests, fetch_model_files
from duti.errors import translate_errors
from duti.io.formats.images import decode_image
from duti.utils.torch_runtime import load_pretrained_network, require_torch_extra, select_device

DEFAULT_VISION_MODEL = "facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056"
CONFIG_FILE, PREPROCESSOR_FILE, WEIGHTS_FILE = "config.json", "preprocessor_config.json", "model.safetensors"
MODEL_FILES = (CONFIG_FILE, PREPROCESSOR_FILE, WEIGHTS_FILE)
ENCODING_VERSION = 2  # part of the cache key: increase it when decoding, resizing or pooling changes
CPU_BATCH_SIZE = 4  # the activations of a larger batch do not fit in the processor's cache
GPU_BATCH_SIZE = 128

Pixels = NDArray[np.uint8]  # shape (height, width, 3)


def is_vision_model(name: str) -> bool:
    """Return whether the model `name` encodes images. A text encoder's config has a vocabulary size."""
    path = fetch_model_files(name, [CONFIG_FILE]) / CONFIG_FILE
    with _translate_errors(name):
        return path.exists() and "vocab_size" not in json.loads(path.read_bytes())


@dataclass(frozen=True)
class VisionModel:
    """Everything that determines an image's vector. PyTorch and the weights are loaded lazily."""

    name: str
    directory: Path
    size: tuple[int, int]  # of the input: (width, height)
    channel_mean: tuple[float, ...]
    channel_std: tuple[float, ...]
    fingerprint: str

    @classmethod
    def from_name(cls, name: str) -> "VisionModel":
        """Find the model in the directory `name`, or as owner/name[@revision] on the Hugging Face Hub."""
        require_torch_extra("Encoding images")
        directory = fetch_model_files(name, MODEL_FILES)
        with _translate_errors(name):
            config = json.loads((directory / PREPROCESSOR_FILE).read_bytes())
            is_normalized = config.get("do_normalize", True)
            moments = (config["image_mean"], config["image_std"]) if is_normalized else (0, 1)
            mean, std = (tuple(np.broadcast_to(values, 3).tolist()) for values in moments)
            digests = compute_file_digests(directory, MODEL_FILES)
            fingerprint = sha256(json.dumps([ENCODING_VERSION, *digests]).encode()).hexdigest()
            return cls(name, directory, _parse_input_size(config), mean, std, fingerprint)

    def read_pixels(self, content: bytes) -> Pixels:
        """Decode and resize an image file. It is not cropped, since its label may be about its edge."""
        image = decode_image(content, max(self.size))
        return np.asarray(image.resize(self.size, Image.Resampling.BICUBIC, reducing_gap=3))

    @cached_property
    def batch_size(self) -> int:
        return CPU_BATCH_SIZE if select_device().type == "cpu" else GPU_BATCH_SIZE

    def stack_pixels(self, images: Sequence[Pixels]) -> Any:
        """Return `images` as one tensor, in memory from which a GPU can copy asynchronously."""
        import torch

        shape = (len(images), *images[0].shape)
        batch = torch.empty(shape, dtype=torch.uint8, pin_memory=select_device().type == "cuda")
        np.stack(images, out=batch.numpy())
        return batch

    def encode_batch(self, batch: Any) -> Any:
        """Return a tensor of unit vectors for `stack_pixels`. A GPU computes it in the background.

        The class token describes the main object, and the mean of the patches describes the whole scene. A
        vector has both, with equal weight.
        """
        import torch
        from torch.nn.functional import normalize

        with _translate_errors(self.name):
            network, mean, std, has_class_token = _load_network(self)
            with torch.inference_mode():
                pixels = batch.to(mean.device, non_blocking=True).permute(0, 3, 1, 2).contiguous()
                states = network(pixel_values=(pixels / 255 - mean) / std).last_hidden_state
                if states.ndim == 4:  # the feature map of a convolutional network
                    states = states.flatten(2).transpose(1, 2)
                pooled = [states[:, 0], states[:, 1:].mean(1)] if has_class_token else [states.mean(1)]
                return normalize(torch.cat([normalize(vectors) for vectors in pooled], dim=1))


def _parse_input_size(config: dict[str, Any]) -> tuple[int, int]:
    """Return the (width, height) that an image processor with the settings `config` produces."""
    size = (config.get("do_center_crop", True) and config.get("crop_size")) or config["size"]
    if isinstance(size, dict):
        return (size["width"], size["height"]) if "width" in size else (size["shortest_edge"],) * 2
    return size, size


@lru_cache(maxsize=1)
def _load_network(model: VisionModel) -> tuple[Any, Any, Any, bool]:
    """Return the network, its input's mean and standard deviation, and whether it has a class token."""
    import torch

    network = load_pretrained_network(model.directory)
    network, device = getattr(network, "vision_model", network), network.device  # CLIP also has a text model
    mean, std = torch.tensor([model.channel_mean, model.channel_std], device=device)[:, :, None, None]
    has_class_token = any(name.endswith(("cls_token", "class_embedding")) for name in network.state_dict())
    return network, mean, std, has_class_token


def _translate_errors(name: str) -> AbstractContextManager[None]:
    return translate_errors(
        f"Cannot use the image model {name}",
        f"Name a vision model of transformers that has the files {', '.join(MODEL_FILES)}, or pass its "
        "vectors as embeddings.",
    )
