import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from duti.io.formats.images import UnreadableImageError, decode_image

GRAY = np.tile(np.linspace(10, 250, 48).astype(np.uint8), (32, 1))


def encode_image(image, file_format="PNG", **options):
    image.save(buffer := io.BytesIO(), file_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "image, file_format",
    [
        (Image.fromarray(GRAY), "PNG"),
        (Image.fromarray(GRAY).convert("P"), "GIF"),
        (Image.fromarray(GRAY).convert("RGBA"), "PNG"),
        (Image.fromarray(GRAY).convert("CMYK"), "JPEG"),
        (Image.fromarray(GRAY.astype(np.uint16) * 257), "PNG"),
        (Image.fromarray(GRAY.astype(np.uint16) * 16), "TIFF"),  # 12 bits
        (Image.fromarray(GRAY.astype(np.float32) / 255), "TIFF"),
    ],
)
def test_every_mode_decodes_to_the_same_rgb(image, file_format):
    pixels = np.asarray(decode_image(encode_image(image, file_format), 32))
    assert pixels == pytest.approx(np.dstack([GRAY] * 3).astype(float), abs=4)


def test_transparent_pixels_are_white():
    content = encode_image(Image.new("RGBA", (4, 4), (0, 0, 0, 0)))
    assert decode_image(content, 4).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF"])
def test_exif_rotation_is_applied(file_format):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6  # to be turned clockwise for display
    content = encode_image(Image.fromarray(np.rot90(GRAY)), file_format, exif=exif)
    assert np.asarray(decode_image(content, 32))[..., 0] == pytest.approx(GRAY.astype(float), abs=4)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    "content, cause",
    [
        (b"<html>Not found</html>", "not an image"),
        (encode_image(Image.fromarray(GRAY), "JPEG")[:-40], "corrupt"),
        (encode_image(Image.new("1", (50, 50))), "too many pixels"),
        (encode_image(Image.new("1", (500, 500))), "too many pixels"),
    ],
    ids=["html", "truncated", "large", "huge"],
)
def test_unreadable_image_gives_its_cause(content, cause, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2000)
    with pytest.raises(UnreadableImageError, match=cause):
        decode_image(content, 32)
