"""What Minari's storages have in common: the metadata, and how an episode's columns are read."""

import json
import os
import re
from typing import Any

import numpy as np

from lab.experience.formats import jpeg
from lab.experience.formats.source import IndexedSource, check_version
from lab.experience.schema import Field, Schema
from lab.experience.spaces import space_fields, space_from_json
from lab.experience.uris import Uri
from lab.util.errors import DamagedFileError
from lab.util.files import decode_text

DATA_FILE = "main_data.hdf5"
METADATA_FILE = "metadata.json"
NAMESPACE_FILE = "namespace_metadata.json"
INFERRED_ACTIONS = "lab_inferred_actions"  # set where the stored action space is not to be taken as known
VERSION = 2  # of the lab's additions; 2 has PNG pictures
MAX_METADATA_BYTES = 2**26
_STORAGE_KEYS = re.compile(
    r"total_.*|data.*|jpeg_encoding|.*_space|minari_version|lab_(version|no_rewards|inferred_actions)"
)


class MinariStorage(IndexedSource):
    format = "minari"

    def take_metadata(self, metadata: dict[str, Any], episodes: int) -> None:
        """Minari would build the environment of `env_spec` for spaces that are absent; we run no code for a file."""
        check_version(metadata.get("lab_version", VERSION), VERSION)
        self.metadata = {key: value for key, value in metadata.items() if not _STORAGE_KEYS.fullmatch(key)}
        self.count = int(metadata.get("total_episodes", episodes))
        if "observation_space" in metadata and "action_space" in metadata:
            self.observation_space = space_from_json(json.loads(metadata["observation_space"]))
            self.action_space = space_from_json(json.loads(metadata["action_space"]))
            fields = space_fields(self.observation_space), space_fields(self.action_space)
            self.schema = Schema(*fields, has_rewards=not metadata.get("lab_no_rewards"))
            if metadata.get(INFERRED_ACTIONS):
                self.action_space = None

    def ending(self, rewards: np.ndarray, terminations: np.ndarray, truncations: np.ndarray) -> tuple[bool, bool]:
        if not len(terminations) == len(truncations) == len(rewards):
            raise DamagedFileError("its rewards, terminations and truncations differ in length")
        if terminations[:-1].any() or truncations[:-1].any():
            self.note("some episodes have end flags before their last step; only the last step's are kept")
        return bool(terminations[-1]), bool(truncations[-1])

    def pictures(self, encoded: Any, field: Field) -> np.ndarray:
        self.options.check_episode_size(len(encoded) * field.nbytes)
        return np.stack([jpeg.decode(bytes(row), field.shape, or_png=True) for row in encoded])

    def shaped(self, path: str, column: np.ndarray, field: Field) -> np.ndarray:
        if column[0].size != field.size:
            raise DamagedFileError(f"its {path} are {Field.of(column)}, but their space is {field}")
        if Field.of(column).dtype != field.dtype:
            self.note(f"{path} are stored as {column.dtype} and read as {field.dtype}, which their space says")
        return column.astype(field.dtype, copy=False).reshape(len(column), *field.shape)


def read_metadata(file: Uri) -> dict[str, Any]:
    try:
        return dict(json.loads(decode_text(file.read(MAX_METADATA_BYTES))))
    except (RecursionError, TypeError, ValueError) as error:
        raise DamagedFileError(f"its {METADATA_FILE} cannot be read: {error}") from None


def namespace(folder: Uri) -> str:
    """The folders between Minari's root and a dataset's, such as `mujoco/hopper/`. Its id has to start with them."""
    root = Uri.parse(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets")
    if not folder.parent.is_within(root):
        root = folder.parent
        while not root.origin and root != root.parent and (root / NAMESPACE_FILE).is_file():
            root = root.parent
    between = folder.parent.real_path.removeprefix(root.real_path).strip("/")
    return between and f"{between}/"
