"""Reading and writing files by their extension. A file appears whole or not at all."""

import contextlib
import io
import math
import os
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import ujson

from lab.util.errors import DamagedFileError, InputError
from lab.util.trees import map_data

# UTF-8 is among the wide ones so that text with a stray NUL is refused, and not read as UTF-16.
_WIDE: dict[str, Any] = {
    "cp_isolation": ["utf_8", *(f"utf_{n}{order}" for n in (16, 32) for order in ("", "_le", "_be"))]
}
# With a sample of one character, the first that decodes it all wins. A fair sample reads a column of € as Windows-1252.
_NARROW: dict[str, Any] = {"cp_isolation": ["ascii", "utf_8", "cp1252"], "steps": 1, "chunk_size": 1}
_PARTIAL = ".partial-"
_YAML = (".yaml", ".yml")


def decode_text(content: bytes, plain_newlines: bool = True) -> str:
    """Text as editors save it (UTF-8, UTF-16 or UTF-32, marked or not, or Windows-1252), with lines ending in \\n."""
    from charset_normalizer import from_bytes

    # At the usual threshold, short text that is rich in symbols, as numbers and JSON are, is taken for noise.
    # Given every encoding at once, the library misreads such text too.
    candidates = _WIDE if b"\0" in content else _NARROW
    match = from_bytes(content, threshold=99, preemptive_behaviour=False, **candidates).best()
    if match is None or "\0" in (text := str(match)):
        raise InputError("the file is not text, or has a stray NUL byte in it; save it as UTF-8")
    text = text.lstrip("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if plain_newlines else text


def read(path: str | Path) -> Any:
    """A dataframe from .csv, plain data from .json, .yaml or .yml, and text from anything else."""
    path = Path(path)
    content = path.read_bytes()
    try:
        return _parse(decode_text(content), path.suffix.lower())
    except ValueError as error:
        raise DamagedFileError(f"{path} cannot be read: {error}") from None


def _parse(text: str, extension: str) -> Any:
    if extension == ".json":
        return ujson.loads(text)
    if extension == ".csv":
        import pandas as pd

        return pd.read_csv(io.StringIO(text))
    if extension in _YAML:
        import yaml

        try:
            return yaml.safe_load(text)
        except yaml.YAMLError as error:
            raise ValueError(error) from None
    return text


def require_known_format(found: Any, newest: int, path: Path) -> None:
    if not isinstance(found, int) or found > newest:
        raise InputError(f"{path} has format {found!r}, and this version reads up to {newest}: upgrade the lab")


def write(path: str | Path, data: Any) -> None:
    """Write a dataframe or rows as .csv, data as .json, .yaml or .yml, and text or bytes as they are."""
    path = Path(path)
    content = data if isinstance(data, bytes) else _format(data, path.suffix.lower()).encode()
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


def _format(data: Any, extension: str) -> str:
    if extension == ".json":
        return ujson.dumps(to_plain(data), indent=2, ensure_ascii=False, escape_forward_slashes=False) + "\n"
    if extension in _YAML:
        import yaml

        return yaml.safe_dump(to_plain(data), sort_keys=False, allow_unicode=True)
    if isinstance(data, str):
        return data
    if extension == ".csv":
        import pandas as pd

        return pd.DataFrame(data).to_csv(index=False, lineterminator="\n")
    raise TypeError(f"a {type(data).__name__} cannot be written as {extension!r}; use .json, .yaml or .csv")


def to_plain(data: Any) -> Any:
    """A copy in JSON's types: NumPy values become numbers and lists, tuples lists, and paths text."""
    if isinstance(data, Mapping):
        return {to_plain(key): to_plain(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [to_plain(item) for item in data]
    if isinstance(data, PurePath):
        return str(data)
    return data.tolist() if hasattr(data, "tolist") else data


def to_strict_json(data: Any) -> Any:
    """A copy with lists for arrays, and None for the NaN and infinities that JSON lacks."""
    return map_data(lambda leaf: None if isinstance(leaf, float) and not math.isfinite(leaf) else leaf, to_plain(data))


def remove_partial_files(folder: Path) -> None:
    """Clear away what killed processes were writing under `folder`. Nobody else may be writing there."""
    for path in folder.rglob(f"{_PARTIAL}*"):
        with contextlib.suppress(OSError):
            path.unlink()


@contextlib.contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Give a hidden path beside `path`, with the same extension, that replaces it if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{_PARTIAL}{secrets.token_hex(6)}{path.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())  # Otherwise a power cut may leave the new name on an empty file.
        temporary.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
