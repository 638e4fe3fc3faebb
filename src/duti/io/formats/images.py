"""Decoding of image files to upright 8-bit RGB."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

# Pillow reads more, but some of those run an external program, as EPS does.
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
BACKGROUND_COLOR = "white"  # behind transparent pixels, as in a browser


class UnreadableImageError(Exception):
    """An image cannot be decoded. The message is the cause, in a few words."""


def is_image(content: bytes) -> bool:
    """Return whether `content` starts like a file in one of `IMAGE_FORMATS`."""
    try:
        Image.open(io.BytesIO(content), formats=IMAGE_FORMATS)
    except Exception:  # Pillow's decoders raise many unrelated types
        return False
    return True


def decode_image(file: Path | bytes, min_pixels: int) -> Image.Image:
    """Return the first frame of `file` in RGB, rotated as its EXIF orientation says.

    A JPEG is decoded at a reduced scale, as long as each side keeps `min_pixels`.
    """
    try:
        with Image.open(
            io.BytesIO(file) if isinstance(file, bytes) else file, formats=IMAGE_FORMATS
        ) as image:
            image.draft("RGB", (min_pixels, min_pixels))
            if Image.MAX_IMAGE_PIXELS and image.width * image.height > Image.MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError  # at this size, Pillow only warns
            ImageOps.exif_transpose(image, in_place=True)
            return _convert_to_rgb(image)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableImageError("too many pixels to decode safely") from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError("not an image") from error
    except Exception as error:
        raise UnreadableImageError("corrupt") from error


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these at 255. The largest value gives the bit depth, which is often 12 of 16.
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(0)
        full_scale = 2 ** np.ceil(np.log2(max(values.max(), 1)))
        image = Image.fromarray((values * (256 / full_scale)).clip(max=255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND_COLOR), image.convert("RGBA"))
    return image.convert("RGB")
