"""Thumbnails of a network's inputs, where those are images."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from duti.detect.adapters.network import UserNetwork
from duti.learners.network import get_input
from duti.utils.arrays import Ints

MIN_SIDE_PIXELS = 5  # a smaller matrix is a short sequence, or a few channels


@dataclass(frozen=True, eq=False)
class TensorThumbnails:
    """Finds a row in the user's tensors or datasets, which are read again and not copied."""

    network: UserNetwork
    source_indices: Ints  # see `get_source_indices`

    def encode_png(self, row: int) -> bytes | None:
        """Return the input of the dataset's `row` as a PNG file at full contrast; None if it is no image."""
        index = int(self.source_indices[row])
        for source, part in zip(self.network.sources, self.network.parts, strict=True):
            if index < len(part.logits):
                pixels = get_input(source, index)
                break
            index -= len(part.logits)
        if pixels.ndim == 3 and len(pixels) in (1, 3):  # channels come first
            pixels = np.moveaxis(pixels, 0, -1).squeeze()
        if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)) or min(pixels.shape[:2]) < MIN_SIDE_PIXELS:
            return None
        buffer, scaled = io.BytesIO(), 255.0 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)
        Image.fromarray(scaled.astype(np.uint8)).save(buffer, "PNG")
        return buffer.getvalue()
