"""Lode's decoding and resizing against Pillow's."""

import io
import random
import struct
import subprocess

import pytest
from pictures import blots, png, saved
from PIL import ExifTags, Image, ImageChops, ImageOps, PngImagePlugin

ADAM7 = [
    (0, 0, 8, 8),
    (4, 0, 8, 8),
    (0, 4, 4, 8),
    (2, 0, 4, 4),
    (0, 2, 2, 4),
    (1, 0, 2, 2),
    (0, 1, 1, 2),
]


@pytest.fixture
def decode(lode):
    def run(file, *most_cells):
        command = [lode.with_name("decode_image"), "/dev/stdin", *map(str, most_cells)]
        result = subprocess.run(command, input=file, capture_output=True, timeout=60)
        assert result.returncode in (0, 1)
        if result.returncode == 1:
            raise ValueError(result.stderr.decode())
        return Image.open(io.BytesIO(result.stdout))

    return run


def as_shown(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def distance(first, second):
    assert first.size == second.size
    return max(high for _, high in ImageChops.difference(first, second).getextrema())


def deep_png(colour_type, channels, interlaced):
    """Noise of 16 bits."""
    noise, side = random.Random(1), 21
    rows = [
        b"\0" + noise.randbytes(2 * channels * len(range(x, side, across)))
        for x, y, across, down in (ADAM7 if interlaced else [(0, 0, 1, 1)])
        for _ in range(y, side, down)
    ]
    return png((side, side), 16, colour_type, b"".join(rows), interlaced)


def linear_light():
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 100_000))
    return chunks


MORE_FRAMES = {"save_all": True, "append_images": [blots(seed=2)]}
FILES = {
    "png": saved(blots()),
    "png transparent": saved(blots(mode="RGBA")),
    "png grey": saved(blots(mode="L")),
    "png grey transparent": saved(blots(mode="LA")),
    "png 1 bit": saved(blots().convert("1")),
    "png palette": saved(blots().quantize(16), bits=4),
    "png palette transparent": saved(blots(mode="RGBA").quantize()),
    "png colour key": saved(blots(), transparency=blots().getpixel((0, 0))),
    "png 16 bits": deep_png(2, 3, interlaced=False),
    "png 16 bits transparent interlaced": deep_png(6, 4, interlaced=True),
    "png gamma": saved(blots(), pnginfo=linear_light()),
    "png animated": saved(blots(), **MORE_FRAMES),
    "jpeg": saved(blots(), "JPEG"),
    "jpeg 4:4:4": saved(blots(), "JPEG", subsampling=0),
    "jpeg progressive": saved(blots(), "JPEG", progressive=True),
    "jpeg grey": saved(blots(mode="L"), "JPEG"),
    "jpeg cmyk": saved(blots(mode="CMYK"), "JPEG"),
    "jpeg with stray bytes": saved(blots(), "JPEG").replace(b"\xff\xda", b"\0\0\xff\xda"),
    "jpeg with a second picture": saved(blots(), "MPO", **MORE_FRAMES),
    "webp": saved(blots(), "WEBP"),
    "webp lossless": saved(blots(), "WEBP", lossless=True),
    "webp transparent": saved(blots(mode="RGBA"), "WEBP"),
    "webp animated": saved(blots(), "WEBP", **MORE_FRAMES),
    "gif": saved(blots(), "GIF", interlace=False),
    "gif interlaced": saved(blots(), "GIF", interlace=True),
    "gif transparent": saved(blots().quantize(8), "GIF", transparency=3),
    "gif animated": saved(blots(), "GIF", comment="Hi", loop=0, **MORE_FRAMES),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_looks_as_in_pillow(decode, name):
    assert distance(decode(FILES[name]), as_shown(FILES[name])) <= 1


def test_16_bits_of_grey_are_scaled(decode):
    """Pillow would clip them."""
    grey = blots(mode="L")
    deep = Image.frombytes(
        "I;16", grey.size, bytes(b for value in grey.tobytes() for b in [value] * 2)
    )
    assert distance(decode(saved(deep)), grey.convert("RGB")) == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("order", "<>")
def test_every_orientation_is_turned_upright(decode, kind, order):
    exif = Image.Exif()
    exif.endian = order
    exif[ExifTags.Base.Make] = "A camera"
    for orientation in range(1, 9):
        exif[ExifTags.Base.Orientation] = orientation
        file = saved(blots(), kind, exif=exif)
        assert decode(file).size == ((90, 61) if orientation < 5 else (61, 90))
        assert distance(decode(file), as_shown(file)) <= 1


# The sizes are those of smart_resize in transformers.
@pytest.mark.parametrize(
    ("size", "most_cells", "resized"),
    [
        ((90, 61), 4096, (320, 224)),
        ((500, 333), 4096, (512, 320)),
        ((400, 368), 4096, (384, 384)),
        ((1920, 1080), 256, (672, 384)),
        ((2000, 11), 4096, (3456, 32)),
    ],
)
def test_resizing_is_that_of_the_models_preprocessing(decode, size, most_cells, resized):
    noise = Image.frombytes("RGB", size, random.Random(1).randbytes(3 * size[0] * size[1]))
    # Across and then down, as in Pillow 12. Later ones choose the order by the sizes.
    across = noise.resize((resized[0], size[1]), Image.Resampling.BICUBIC)
    expected = across.resize(resized, Image.Resampling.BICUBIC)
    assert distance(decode(saved(noise), most_cells), expected) <= 1


@pytest.mark.parametrize("name", ["png", "jpeg", "jpeg progressive", "webp", "gif"])
def test_a_file_that_is_cut_short_is_refused(decode, name):
    file = FILES[name]
    for length in (14, len(file) // 4, len(file) * 3 // 4):
        with pytest.raises(ValueError, match=r"damaged or cut short|found 0 x 0"):
            decode(file[:length])
