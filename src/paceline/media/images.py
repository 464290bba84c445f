"""From an image's file to the pixels that a person would see."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from paceline.core import limits
from paceline.core.errors import RequestError

FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")
_MOST_USEFUL_PIXELS = 4096**2  # No projector takes more, and libmtmd is slow to shrink them.
_TOO_LARGE = f"the image passes the limit of {limits.IMAGE_PIXELS} pixels"

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # Our own limit is lower.


def read_image(data: bytes) -> Image.Image:
    """Returns it upright, in RGB, and on white where it is transparent. Of an animation, the first frame."""
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        if image.width * image.height > limits.IMAGE_PIXELS:
            raise RequestError(f"{_TOO_LARGE}: it is {image.width} by {image.height}")
        return _as_seen(image)
    except RequestError:
        raise
    except Image.DecompressionBombError:
        raise RequestError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise RequestError(f"the image is in none of the formats {', '.join(FORMATS)}") from None
    except Exception as error:  # Each of Pillow's readers fails in ways of its own.
        raise RequestError(f"the image is damaged: {error}") from None


def _as_seen(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits of grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    if (scale := (_MOST_USEFUL_PIXELS / (image.width * image.height)) ** 0.5) < 1:
        image.thumbnail((scale * image.width, scale * image.height))
    return image
