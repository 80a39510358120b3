"""Frames as JPEG, or PNG for Minari. The formats' own tools use Pillow, which tells a size before decoding."""

import io

import numpy as np

from lab.experience.schema import Field
from lab.util.errors import DamagedFileError

QUALITY = 95
LOSS = "compressed as JPEG"


def can_hold(field: Field) -> bool:
    return field.dtype == "uint8" and field.is_picture and field.shape[2:] in ((), (1,), (3,))


def encode(picture: np.ndarray) -> bytes:
    from PIL import Image

    content = io.BytesIO()
    Image.fromarray(picture[..., 0] if picture.shape[2:] == (1,) else picture).save(content, "JPEG", quality=QUALITY)
    return content.getvalue()


def encode_as_png(picture: np.ndarray) -> bytes:
    from PIL import Image

    content = io.BytesIO()
    Image.fromarray(picture).save(content, "PNG", compress_level=1)
    return content.getvalue()


def shape_of(content: bytes) -> tuple[int, int, int]:
    from PIL import Image

    with Image.open(io.BytesIO(content), formats=["JPEG"]) as image:
        return image.height, image.width, len(image.getbands())


def decode(content: bytes, shape: tuple[int, ...], or_png: bool = False) -> np.ndarray:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(content), formats=["JPEG", "PNG"] if or_png else ["JPEG"]) as image:
            if (found := (image.height, image.width, len(image.getbands()))) != (*shape, 1)[:3]:
                raise DamagedFileError(f"a JPEG has the shape {found}, not {shape}")
            return np.asarray(image).reshape(shape)
    except (OSError, ValueError, Image.DecompressionBombError):
        raise DamagedFileError(f"a JPEG{' or PNG' * or_png} is cut off or corrupt") from None
