"""From an image's file to the pixels that a person would see."""

import io
import warnings

import numpy as np
from PIL import Image, ImageChops, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from paceline.core import limits
from paceline.core.errors import RequestError

FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")
_MOST_USEFUL_PIXELS = 4096**2  # No projector takes more, and libmtmd is slow to shrink them.
_TOO_LARGE = f"the image passes the limit of {limits.IMAGE_PIXELS} pixels"
_FILLERS = b"", b"\xaa" * 4096
_LAST_ROWS = 17  # A row of a JPEG's blocks has up to 16, and its colours are blended into the one above.

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # Our own limit is lower.


def read_image(data: bytes) -> Image.Image:
    """Returns it upright, in RGB, and on white where it is transparent. Of an animation, the first frame."""
    try:
        return _as_seen(_decoded(data))
    except RequestError:
        raise
    except Image.DecompressionBombError:
        raise RequestError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise RequestError(f"the image is in none of the formats {', '.join(FORMATS)}") from None
    except Exception as error:  # Each of Pillow's readers fails in ways of its own.
        raise RequestError(f"the image is damaged: {error}") from None


def _decoded(data: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    if image.width * image.height > limits.IMAGE_PIXELS:
        raise RequestError(f"{_TOO_LARGE}: it is {image.width} by {image.height}")
    try:
        image.load()
    except OSError:
        if isinstance(image, JpegImageFile) and (ended := _with_its_end(data)):
            return ended
        raise
    return image


def _with_its_end(jpeg: bytes) -> Image.Image | None:
    """Returns a JPEG that lacks only its last few bytes, as those of many cameras do.

    A decoder makes up whatever is missing before the end marker. Two different fillers show how much that is.
    """
    start = jpeg.removesuffix(b"\xff")
    one, other = (Image.open(io.BytesIO(start + filler + b"\xff\xd9")) for filler in _FILLERS)
    made_up = ImageChops.difference(one, other).getbbox()
    return one if not made_up or made_up[1] >= one.height - _LAST_ROWS else None


def _as_seen(image: Image.Image) -> Image.Image:
    """Each step makes a copy only if it has something to do, and a huge image is shrunk early."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits of grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    if (scale := (_MOST_USEFUL_PIXELS / (image.width * image.height)) ** 0.5) < 1:
        image.thumbnail((scale * image.width, scale * image.height), Image.Resampling.BILINEAR)
    if mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")
