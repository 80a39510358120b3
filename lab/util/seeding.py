"""Seeds, and the global random generators that users' environments and networks may draw from."""

import contextlib
import hashlib
import json
import random
import secrets
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

# ruff: noqa: NPY002 (NumPy's legacy global generator is this module's subject)

_SEED_BITS = 31  # Every library accepts these, the Atari emulator's signed integers included.


def derive_seed(seed: int, *keys: int | str) -> int:
    """An independent seed for each (seed, keys), the same in every process and on every machine."""
    parts = [key if isinstance(key, str) else int(key) for key in (seed, *keys)]
    digest = hashlib.sha256(json.dumps(parts).encode()).digest()
    return int.from_bytes(digest[:4], "big") >> (32 - _SEED_BITS)


def draw_seed() -> int:
    """A fresh seed from the operating system."""
    return secrets.randbits(_SEED_BITS)


def seed_everything(seed: int) -> None:
    """Seed Python's and NumPy's global generators, and torch's if it has been imported."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed % 2**64)


def global_random_state() -> dict[str, Any]:
    """The global generators' state, as arrays and JSON."""
    version, words, gauss = random.getstate()
    state: dict[str, Any] = {
        "python": {"version": version, "words": np.array(words, dtype=np.int64), "gauss": gauss},
        "numpy": np.random.get_state(legacy=False),
    }
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state().numpy()
        if torch.cuda.is_initialized():
            state["cuda"] = [each.numpy() for each in torch.cuda.get_rng_state_all()]
    return state


def set_global_random_state(state: dict[str, Any]) -> None:
    python = state["python"]
    random.setstate((python["version"], tuple(python["words"].tolist()), python["gauss"]))
    np.random.set_state(state["numpy"])
    if "torch" in state and (torch := sys.modules.get("torch")):
        torch.set_rng_state(torch.tensor(state["torch"]))
        if "cuda" in state and torch.cuda.is_initialized():
            by_device = np.atleast_2d(state["cuda"])  # some checkpoints hold only the first device's
            torch.cuda.set_rng_state_all([torch.tensor(each) for each in by_device[: torch.cuda.device_count()]])


@contextlib.contextmanager
def preserved_global_random() -> Iterator[None]:
    """Undo whatever the block draws from the global generators, so that evaluating does not change training."""
    state = global_random_state()
    try:
        yield
    finally:
        set_global_random_state(state)
