"""An image is read as a person sees it."""

import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from support.projectors import picture, saved

from paceline.core.errors import RequestError
from paceline.worker.media.images import read_image

UPRIGHT = picture(0, (256, 192))


def difference(data, expected=UPRIGHT):
    return np.abs(np.asarray(read_image(data), float) - np.asarray(expected)).mean()


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "GIF", "BMP"])
def test_each_format(kind):
    assert difference(saved(UPRIGHT, kind)) < 6


@pytest.mark.parametrize("is_progressive", [False, True])
def test_a_jpeg_may_lack_its_last_bytes_but_not_much_of_its_picture(is_progressive):
    data = saved(UPRIGHT, "JPEG", progressive=is_progressive)
    assert [difference(data[:-n_lost], read_image(data)) for n_lost in (1, 2)] == [0, 0]
    assert difference(data[:-3]) < 6
    with pytest.raises(RequestError, match="damaged"):
        read_image(data[: len(data) // 2])


@pytest.mark.parametrize(("kind", "n_lost"), [("PNG", 2), ("PNG", 12), ("GIF", 1)])
def test_other_formats_may_lack_their_end_marks(kind, n_lost):
    assert difference(saved(UPRIGHT, kind)[:-n_lost]) < 6


def test_a_phones_rotated_photo_is_upright():
    (exif := Image.Exif())[0x0112] = 6
    assert difference(saved(UPRIGHT.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif)) < 6
    others = {"save_all": True, "append_images": [picture(1)]}
    assert difference(saved(UPRIGHT, "MPO", **others)) < 6


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_what_is_transparent_is_white(mode):
    drawing = Image.new("RGBA", (4, 4), (0, 0, 0, 0))
    drawing.putpixel((1, 1), (0, 0, 0, 255))
    seen = read_image(saved(drawing.convert(mode)))
    assert (seen.getpixel((0, 0)), seen.getpixel((1, 1))) == ((255, 255, 255), (0, 0, 0))


def test_deep_grey_and_print_colours():
    assert (
        read_image(saved(Image.fromarray(np.full((4, 4), 0x8000, np.uint16)))).getpixel((0, 0)) == (128,) * 3
    )
    assert difference(saved(UPRIGHT.convert("CMYK"), "JPEG")) < 6


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9000, 12000, 60000])
def test_a_huge_image_is_refused_by_its_header(side):
    data = saved(UPRIGHT)
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(RequestError, match="limit of 67108864 pixels"):
        read_image(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "GIF"])
def test_a_damaged_file_is_read_or_refused(kind):
    data, chance, n_refused = saved(picture(0, (32, 24)), kind), random.Random(0), 0
    for _ in range(100):
        at = chance.randrange(len(data))
        try:
            assert (
                read_image(data[:at] + chance.choice([b"", chance.randbytes(4) + data[at + 4 :]])).mode
                == "RGB"
            )
        except RequestError:
            n_refused += 1
    assert n_refused > 30
