from pathlib import Path

import pytest
import yaml

import lab

SPECS = Path(__file__).parents[1] / "specs"
PLACEHOLDERS = {"atari": {"env": "ALE/Pong-v5"}, "mujoco": {"env": "Hopper-v5"}}


def shipped():
    for path in sorted(SPECS.rglob("*.*")):
        content = yaml.safe_load(path.read_text())
        for name in [None] if "agent" in content else [key for key in content if not key.startswith("_")]:
            yield pytest.param(path, name, id=f"{path.stem}-{name}")


@pytest.mark.parametrize(("path", "name"), list(shipped()))
def test_a_shipped_spec_is_valid(path, name):
    spec = lab.load_spec(path, name, settings=PLACEHOLDERS.get(path.stem, {}))
    assert lab.load_spec(spec.to_dict()).to_dict() == spec.to_dict()
