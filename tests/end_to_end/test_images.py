"""Directories and columns of images, with a tiny random vision model that can tell colors apart."""

import io
import json
import logging
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from PIL import Image

import duti
from duti.cli.main import main
from duti.data.embedding.files import fetch_file
from duti.data.embedding.vision import VisionModel
from duti.data.table import load_table
from duti.review.shortlist_review import ShortlistReview
from duti.workspace.cache.storage import read_cache_header
from duti.workspace.directory import Workspace

COLORS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
IMAGE_COUNT, WRONG_COUNT = 90, 6
TRUE_LABELS = [list(COLORS)[index % 3] for index in range(IMAGE_COUNT)]
GIVEN_LABELS = [*TRUE_LABELS[1 : WRONG_COUNT + 1], *TRUE_LABELS[WRONG_COUNT:]]
PATHS = [f"{label}/{index}.png" for index, label in enumerate(GIVEN_LABELS)]


def draw_image(label, seed):
    rng = np.random.default_rng(seed)
    pixels = COLORS[label] + rng.normal(0, 12, 3) + rng.normal(0, 10, (16, 16, 3))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


CONTENTS = [draw_image(label, index) for index, label in enumerate(TRUE_LABELS)]


def write_images(directory, content_by_path):
    for path, content in content_by_path.items():
        Path(directory, path).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, path).write_bytes(content)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    import torch
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    directory = tmp_path_factory.mktemp("model")
    config = Dinov2Config(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=1, image_size=16, patch_size=8
    )
    network = Dinov2Model(config)
    network.save_pretrained(directory)
    preprocessor = {"crop_size": {"height": 16, "width": 16}, "image_mean": [0.5] * 3, "image_std": [0.2] * 3}
    (directory / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return str(directory)


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    write_images("photos", dict(zip(PATHS, CONTENTS, strict=True)))


def get_vectors(table):
    return next(column.values for column in table.dataset.columns if column.is_image)


def test_vector_is_the_class_token_and_the_mean_patch(model):
    import torch
    from transformers import AutoModel

    pixels = (np.asarray(Image.open(io.BytesIO(CONTENTS[0])), np.float32) / 255 - 0.5) / 0.2
    states = AutoModel.from_pretrained(model)(torch.tensor(pixels.transpose(2, 0, 1)[None])).last_hidden_state
    parts = [states[0, 0], states[0, 1:].mean(0)]
    expected = torch.cat([part / part.norm() for part in parts]).detach().numpy() / 2**0.5
    table = load_table("photos", None, embed=model)
    assert get_vectors(table)[table.dataset.ids == PATHS[0]][0] == pytest.approx(expected, abs=1e-3)


def test_directory_is_checked_reviewed_and_corrected(model, capsys):
    write_images("photos", {"red/broken.png": CONTENTS[0][:200]})
    assert main(["check", "photos", "--embed-model", model]) == 0
    assert "'red/broken.png' (corrupt)" in " ".join(capsys.readouterr().out.split())
    report = Path("duti-out/report.html").read_text()
    assert report.count('<div class="gallery">') == 3 and report.count("<figcaption><b>") == WRONG_COUNT

    assert main(["apply", "duti-out", "--out", "fixed", "--accept-flagged"]) == 0
    assert "worked out again" not in capsys.readouterr().out
    expected = {f"{label}/{index}.png" for index, label in enumerate(TRUE_LABELS)} | {"red/broken.png"}
    assert {path.relative_to("fixed").as_posix() for path in Path("fixed").glob("*/*")} == expected
    assert all(Path("photos", path).exists() for path in PATHS)


def test_only_new_content_is_encoded_after_an_interruption(model, monkeypatch):
    encode_batch, batch_sizes, max_batch_count = VisionModel.encode_batch, [], 10

    def count_batch(self, batch):
        if len(batch_sizes) == max_batch_count:
            raise KeyboardInterrupt
        batch_sizes.append(len(batch))
        return encode_batch(self, batch)

    monkeypatch.setattr(VisionModel, "batch_size", 4)
    monkeypatch.setattr(VisionModel, "encode_batch", count_batch)
    with pytest.raises(KeyboardInterrupt):
        load_table("photos", None, embed=model)
    max_batch_count = None
    load_table("photos", None, embed=model)
    assert sum(batch_sizes) == IMAGE_COUNT + 4  # only the batch that was running is repeated

    batch_sizes.clear()
    shutil.move("photos/red", "photos/crimson")
    write_images("photos", {"blue/new.png": draw_image("blue", 999)})
    load_table("photos", None, embed=model)
    assert batch_sizes == [1]


@pytest.mark.parametrize("kind", ["paths", "bytes", "structs"])
def test_column_is_encoded_and_shown(model, kind):
    cells = {
        "paths": [f"photos/{path}" for path in PATHS],
        "bytes": CONTENTS,
        "structs": [{"bytes": content, "path": None} for content in CONTENTS],
    }
    pl.DataFrame({"image": cells[kind], "y": GIVEN_LABELS}).write_parquet("t.parquet")
    assert main(["check", "t.parquet", "--label", "y", "--embed-model", model]) == 0
    findings = pl.read_csv("duti-out/findings.csv")
    assert sorted(findings.filter("flagged")["id"]) == list(range(WRONG_COUNT))
    workspace = Workspace.open(Path("duti-out"))
    review = ShortlistReview(read_cache_header(workspace).shortlist, workspace)  # which has no table
    card = review.build_card(0, review.get_state())
    assert card.cells[0].image_uri.startswith("data:image/") and "PNG" not in card.cells[0].text


def test_trusted_directory_is_matched_by_content_and_not_by_path(model):
    trusted = {"red/renamed.png": CONTENTS[0], PATHS[7]: draw_image("green", 999), "blue/broken.png": b"?"}
    write_images("checked", trusted)
    for train, label, id in [("photos", None, PATHS[0]), ({"image": CONTENTS, "y": GIVEN_LABELS}, "y", 0)]:
        dataset = load_table(train, label, "checked", embed=model).dataset
        rows, labels = dataset.verified
        assert dataset.ids[rows].tolist() == [id] and dataset.decode_labels(labels).tolist() == ["red"]
        assert len(dataset.trusted.rows) == 2 and len(dataset.columns[0].values) == IMAGE_COUNT + 1


def test_trusted_table_lists_paths_in_any_spelling(model):
    spellings = [PATHS[0], f"photos/{PATHS[1]}", PATHS[2].replace("/", "\\")]
    pl.DataFrame({"file": spellings, "label": TRUE_LABELS[:3]}).write_csv("checked.csv")
    dataset = load_table("photos", None, "checked.csv", embed=model).dataset
    assert dataset.ids[dataset.verified[0]].tolist() == PATHS[:3]
    with pytest.raises(duti.DutiError, match=r"'red/absent\.png' in row 0 .* does not exist"):
        load_table("photos", None, {"id": ["red/absent.png"], "label": ["red"]}, embed=model)


def test_votes_on_images_use_their_content(model):
    votes = pl.DataFrame({"image": CONTENTS, "ann": GIVEN_LABELS, "bob": TRUE_LABELS})
    result = duti.debug(votes, annotator=["ann", "bob"], embed=model)
    assert result.build_consensus_frame()["label"].to_list() == TRUE_LABELS
    with pytest.raises(duti.DutiError, match="only images"):
        duti.debug(votes.drop("image"), annotator=["ann", "bob"], embed=model)


def test_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setattr("duti.utils.torch_runtime.find_spec", lambda _: None)
    with pytest.raises(duti.DutiError, match=r"pip install '\.\[torch\]'"):
        duti.debug("photos")


def test_download_is_announced_before_it_starts(monkeypatch, caplog):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda _: SimpleNamespace(size=88e6))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: caplog.records[-1].getMessage())
    assert "owner/model (88 MB)" in str(fetch_file("owner/model", "model.safetensors", None))
    assert caplog.records[-1].levelno == logging.WARNING
