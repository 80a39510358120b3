"""The folder's JSON files. Each carries a format number, and a newer one is refused."""

from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ValidationError

from lab.util import files
from lab.util.errors import DamagedFileError

FORMAT = 1


class Document(BaseModel):
    if_damaged: ClassVar[str]  # what is said of such a file, after its path

    format: int = FORMAT

    @classmethod
    def from_file(cls, path: Path) -> Self:
        try:
            data = read_object(path)
            files.require_known_format(data["format"], FORMAT, path)
            return cls.model_validate(data)
        except (DamagedFileError, KeyError, ValidationError):
            raise DamagedFileError(f"{path} {cls.if_damaged}") from None


def read_object(path: Path) -> dict[str, Any]:
    data = files.read(path)
    if not isinstance(data, dict):
        raise DamagedFileError(f"{path} does not hold a JSON object")
    return data
