"""A model's `.zip`: its attributes as JSON, and its weights."""

import io
import json
import re
import warnings
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np
import torch

from lab.util.errors import InputError

LARGEST_MEMBER = 4 * 2**30  # bytes, unpacked
SUPPORTED = "PPO, A2C, DQN, SAC, TD3 and DDPG"

Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class Archive:
    """A value in `data` that is not plain is a pickle beside its attributes. The attributes say all that matters."""

    data: dict[str, Any]
    weights: Weights
    variables: Weights  # SAC's temperature

    @classmethod
    def read(cls, path: Path) -> Self:
        members = _members(path, ("data", "policy.pth", "pytorch_variables.pth"))
        if not {"data", "policy.pth"} <= members.keys():
            raise InputError("it lacks `data` or `policy.pth`, so Stable-Baselines3's `model.save` did not write it")
        try:
            data = json.loads(members["data"])
        except (ValueError, RecursionError):
            data = None
        if not isinstance(data, dict):
            raise InputError("its `data` is not a JSON object")
        tensors = {name: _arrays(name, content) for name, content in members.items() if name != "data"}
        return cls(data, tensors["policy.pth"], tensors.get("pytorch_variables.pth", {}))

    def block(self, key: str) -> dict[str, Any]:
        """Return a dict's items or an object's attributes; those that were not plain are text."""
        value = self.data.get(key)
        return {name: each for name, each in value.items() if name[:1] != ":"} if isinstance(value, dict) else {}

    def type_of(self, key: str) -> str:
        value = self.data.get(key)
        return class_path(value.get(":type:")).rpartition(".")[2] if isinstance(value, dict) else ""

    @property
    def algorithm(self) -> str:
        """Its name as RL Zoo writes it. The file does not hold that, but the policy's module and its keys tell."""
        module = self.block("policy_class").get("__module__")
        match module:
            case "stable_baselines3.common.policies" if "cg_max_steps" in self.data:
                raise InputError(f"it is a model of TRPO; only {SUPPORTED} can be imported")
            case "stable_baselines3.common.policies":
                return "ppo" if "n_epochs" in self.data else "a2c"
            case "stable_baselines3.dqn.policies":
                return "dqn"
            case "stable_baselines3.sac.policies":
                return "sac"
            case "stable_baselines3.td3.policies":
                is_ddpg = self.data.get("policy_delay") == 1 and not self.data.get("target_noise_clip")
                return "ddpg" if is_ddpg else "td3"
        raise InputError(f"its policy class is from {module}; only the built-in ones of {SUPPORTED} can be imported")


def class_path(text: Any) -> str:
    """From <class 'a.b.C'> to a.b.C. Any other text stays as it is."""
    return match[1] if (match := re.fullmatch(r"<class '(.+)'>", str(text))) else str(text)


def _members(path: Path, names: tuple[str, ...]) -> dict[str, bytes]:
    """A browser may have unpacked the file, and packing that folder again puts the members in one."""
    try:
        if path.is_dir():
            return {name: (path / name).read_bytes() for name in names if (path / name).is_file()}
        with zipfile.ZipFile(path) as archive:
            found = [each for each in archive.infolist() if PurePosixPath(each.filename).name in names]
            found = [each for each in found if not each.is_dir()]
            if len(found) > len({PurePosixPath(each.filename).name for each in found}):
                raise InputError("it holds several models; unpack it, and name one")
            if any(each.file_size > LARGEST_MEMBER for each in found):
                raise InputError(f"a part of it is larger than {LARGEST_MEMBER >> 30} GiB")
            return {PurePosixPath(each.filename).name: archive.read(each) for each in found}
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"it is not a whole .zip file: {error}") from None


def _arrays(name: str, content: bytes) -> Weights:
    try:
        with warnings.catch_warnings(action="ignore"):  # of pickles that it is about to refuse
            tensors = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        return {str(key): tensor.detach().float().numpy() for key, tensor in (tensors or {}).items()}
    except Exception:  # damage shows as almost any kind, and torch's own message advises running the file's code
        raise InputError(f"its {name} is damaged, or holds more than tensors. Nothing in it was run") from None
