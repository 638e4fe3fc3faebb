"""The pipeline that encodes images: threads read and decode them while the model runs on earlier ones."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import chain, islice
from typing import Any

import numpy as np
import polars as pl
from PIL import Image

from duti.data.embedding.vector_cache import VectorCache, open_vector_cache
from duti.data.embedding.vision import Pixels, VisionModel
from duti.io.formats.images import UnreadableImageError
from duti.utils.arrays import Floats, Mask
from duti.utils.progress import create_progress_bar
from duti.utils.threads import prefetch_in_threads

CHUNK_SIZE = 8  # images in one task of a thread
PREFETCHED_CHUNK_COUNT = 48  # three batches of a GPU
MAX_THREAD_COUNT = 12  # more only compete for the interpreter


@dataclass(frozen=True)
class ImageVectors:
    """The vectors of a column of images."""

    vectors: Floats  # shape (rows, dimensions); NaN where a cell is null or unreadable
    has_vector: Mask
    error_by_row: dict[int, str]  # why each unreadable image could not be read


def embed_images(model: VisionModel, cells: pl.Series, read_file: Callable[[Any], bytes]) -> ImageVectors:
    """Return the vectors of the images in `cells`. Only content that the cache lacks is decoded.

    `read_file` returns the content for a cell, or raises `UnreadableImageError`.
    """
    digests = [b""] * len(cells)
    error_by_row: dict[int, str] = {}

    def read_new_images(start: int) -> list[tuple[bytes, Pixels]]:
        images = []
        for row, cell in enumerate(cells.slice(start, CHUNK_SIZE).to_list(), start):
            if cell is None:
                continue
            try:
                content = read_file(cell)
                digests[row] = digest = sha256(content).digest()
                if digest not in known_digests:
                    images.append((digest, model.read_pixels(content)))
                    known_digests.add(digest)
            except UnreadableImageError as error:
                error_by_row[row] = str(error)
        return images

    def iterate_new_images() -> Iterator[tuple[bytes, Pixels]]:
        starts, thread_count = range(0, len(cells), CHUNK_SIZE), min(os.cpu_count() or 1, MAX_THREAD_COUNT)
        for images in prefetch_in_threads(read_new_images, starts, thread_count, PREFETCHED_CHUNK_COUNT):
            yield from images
            progress_bar.update(min(CHUNK_SIZE, len(cells) - progress_bar.n))

    with (
        open_vector_cache(model.fingerprint) as cache,
        create_progress_bar("Encoding images", len(cells)) as progress_bar,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", module=Image.__package__)  # such as corrupt EXIF data
        known_digests = cache.list_digests()
        _encode_into_cache(model, iterate_new_images(), cache)
        vectors = cache.read_vectors(digests)
    return ImageVectors(vectors, np.isfinite(vectors[:, 0]), dict(sorted(error_by_row.items())))


def _encode_into_cache(
    model: VisionModel, images: Iterator[tuple[bytes, Pixels]], cache: VectorCache
) -> None:
    """Encode `images` in batches. A GPU runs on each batch while the next one is being assembled."""
    running: tuple[Sequence[bytes], Any] | None = None
    for first_image in images:  # so that PyTorch is imported only if there is an image to encode
        digests, pixels = zip(*chain([first_image], islice(images, model.batch_size - 1)), strict=True)
        batch = model.stack_pixels(pixels)
        finished = running and (running[0], running[1].cpu().numpy())
        running = digests, model.encode_batch(batch)
        if finished:
            cache.add_vectors(*finished)
    if running:
        cache.add_vectors(running[0], running[1].cpu().numpy())
