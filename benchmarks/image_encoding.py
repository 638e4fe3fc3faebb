"""The throughput and the memory of encoding a directory of images.

    python benchmarks/image_encoding.py                    throughput, against the bare model's forward pass
    python benchmarks/image_encoding.py --memory 100000    peak memory of checking that many images

The network is DINOv2-small's with random weights, so nothing is downloaded. For memory, it has one layer and
a small input: its vectors have the usual size, but take minutes rather than hours on a CPU.
"""

import argparse
import io
import json
import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

CLASS_COUNT, DISTINCT_IMAGE_COUNT = 10, 500
REPEAT_COUNT = 3  # the best run counts


def write_model(directory: Path, layer_count: int, input_size: int) -> str:
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(
        hidden_size=384, num_attention_heads=6, num_hidden_layers=layer_count, patch_size=14, image_size=518
    )
    Dinov2Model(config).save_pretrained(directory)
    preprocessor = {"size": input_size, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (directory / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return str(directory)


def write_images(directory: Path, count: int, size: tuple[int, int]) -> list[str]:
    """Write JPEG files that compress like photographs, with a layout for each class. Return their paths."""
    rng, contents = np.random.default_rng(0), []
    layouts = rng.integers(256, size=(CLASS_COUNT, 6, 8, 3))
    for index in range(min(count, DISTINCT_IMAGE_COUNT)):
        layout = (layouts[index % CLASS_COUNT] + rng.normal(0, 60, (6, 8, 3))).clip(0, 255).astype(np.uint8)
        pixels = np.asarray(Image.fromarray(layout).resize(size)) + rng.normal(0, 10, (*size[::-1], 1))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(buffer := io.BytesIO(), "JPEG", quality=90)
        contents.append(buffer.getvalue())
    paths = [directory / f"class{index % CLASS_COUNT}" / f"{index}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents[index % len(contents)] + str(index).encode())  # unique, so never cached
    return list(map(str, paths))


def measure_forward_rate(model_name: str, batch_size: int, count: int) -> float:
    """Return the images per second of the network alone, on a batch that is already on the device."""
    import torch
    from transformers import AutoModel

    from duti.utils.torch_runtime import select_device

    network = AutoModel.from_pretrained(model_name).to(select_device()).eval()
    batch, batch_count = torch.rand(batch_size, 3, 224, 224, device=select_device()), -(-count // batch_size)
    with torch.inference_mode():
        network(batch).pooler_output.cpu()
        start = time.perf_counter()
        outputs = [network(batch).pooler_output.clone() for _ in range(batch_count)]
        outputs[-1].cpu()
    return batch_count * batch_size / (time.perf_counter() - start)


def measure_throughput(directory: Path, count: int | None) -> None:
    import polars as pl

    from duti.data.embedding.images import embed_images
    from duti.data.embedding.vision import VisionModel
    from duti.data.images.cells import ImageLocator
    from duti.utils.torch_runtime import select_device

    is_cpu = select_device().type == "cpu"
    count = count or (128 if is_cpu else 20_000)
    model = VisionModel.from_name(write_model(directory / "model", layer_count=12, input_size=224))
    paths = pl.Series(write_images(directory / "images", count, (500, 375)))

    def measure_encoding_rate(paths: pl.Series) -> float:
        for cache_path in (directory / "cache").rglob("*.sqlite"):
            cache_path.unlink()
        start = time.perf_counter()
        assert embed_images(model, paths, ImageLocator().read_file).has_vector.all()
        return len(paths) / (time.perf_counter() - start)

    measure_encoding_rate(paths[: model.batch_size])  # loads the weights
    batch_sizes = (1, 4, 16) if is_cpu else (64, 128, 256)
    forward_rate = max(measure_forward_rate(model.name, size, count) for size in batch_sizes)
    encoding_rate = max(measure_encoding_rate(paths) for _ in range(REPEAT_COUNT))
    print(f"{count:,} JPEG files of 500 x 375 pixels, on {select_device()} with {os.cpu_count()} cores")
    print(f"forward pass at its best batch size: {forward_rate:,.1f} images/s")
    print(f"from files to cached vectors: {encoding_rate:,.1f} images/s ({encoding_rate / forward_rate:.0%})")


def measure_memory(directory: Path, count: int) -> None:
    from duti.cli.main import main

    def get_peak_gigabytes() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # in kilobytes, on Linux

    model_name = write_model(directory / "model", layer_count=1, input_size=28)
    write_images(directory / "images", count, (32, 32))
    baseline = get_peak_gigabytes()
    arguments = ["check", directory / "images", "--embed-model", model_name, "--out", directory / "out"]
    assert main(list(map(str, arguments))) == 0
    print(f"{count:,} images: {get_peak_gigabytes() - baseline:.2f} GB beside PyTorch's {baseline:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, help="the number of images for the throughput")
    parser.add_argument("--memory", type=int, metavar="IMAGES")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        os.environ["HF_ASSETS_CACHE"] = str(Path(name, "cache"))
        if options.memory:
            measure_memory(Path(name), options.memory)
        else:
            measure_throughput(Path(name), options.images)
