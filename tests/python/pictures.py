"""Image files for tests, which Pillow writes."""

import base64
import io
import random
import struct
import zlib

from PIL import Image


def blots(size=(90, 61), mode="RGB", seed=1):
    """Smooth patches of random colour, which no flip or turn leaves the same."""
    values = random.Random(seed).randbytes(8 * 8 * Image.getmodebands(mode))
    return Image.frombytes(mode, (8, 8), values).resize(size)


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def png(size, depth, colour_type, rows=b"", interlaced=False):
    """For kinds that Pillow does not write. `rows` have their filter bytes."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", *size, depth, colour_type, 0, 0, interlaced)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def data_url(file):
    return "data:image/png;base64," + base64.b64encode(file).decode()
