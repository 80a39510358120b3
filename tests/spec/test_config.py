from typing import Any, Literal

import numpy as np
import pytest
from pydantic import field_validator

from lab.spec.config import Config, Fraction, Importable, Number, Positive, PositiveCount, match_name
from lab.spec.overrides import parse_settings
from lab.spec.parsing import parse_text
from lab.spec.validation import validate
from lab.util.errors import InputError


class Schedule(Config):
    start_val: Number


class Block(Config):
    frames: PositiveCount = 1
    lr: Positive = 1
    gamma: Fraction = 1
    label: str | None = None
    labels: tuple[str, ...] = ()
    flag: bool = True
    engine: Literal["auto", "Torch"] = "auto"
    clip: Number | Schedule | None = None
    own: Importable | None = None
    kwargs: dict[str, Any] = {}


class Whole(Config):
    block: Block

    @field_validator("block", mode="before")
    @classmethod
    def _dispatch(cls, value):
        return Block.model_validate(value)


def from_each_source(key, text):
    yield parse_text(f"{key}: {text}", "a.yaml")
    yield parse_text(f'{{"{key}": {text}}}', "a.json", is_json=True)
    yield parse_settings([f"{key}={text}"])


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("lr", "3e-4", 0.0003),
        ("lr", '"3E-4"', 0.0003),
        ("lr", ".5", 0.5),
        ("frames", "1e6", 1_000_000),
        ("frames", "100_000", 100_000),
        ("frames", "+010", 10),
        ("label", '"695e0514"', "695e0514"),
        ("label", "1e5", "1e5"),
        ("label", "007", "007"),
        ("labels", "[1.10, 2]", ("1.10", "2")),
        ("flag", "False", False),
        ("engine", '"TORCH"', "Torch"),
    ],
)
def test_a_value_reads_the_same_from_yaml_json_and_the_command_line(key, text, expected):
    for raw in from_each_source(key, text):
        value = getattr(validate(Whole, {"block": raw}, "a").block, key)
        assert (value, type(value)) == (expected, type(expected))


def test_the_field_decides_what_an_unquoted_word_means():
    raw = parse_text("{labels: [no, On, 695e0514, 12:30, 2024-01-31], flag: off, kwargs: {on: no, g: 1e1}}", "a")
    block = validate(Block, raw, "a")
    assert (block.labels, block.flag) == (("no", "On", "695e0514", "12:30", "2024-01-31"), False)
    assert [(key, type(value)) for key, value in block.kwargs.items()] == [("on", bool), ("g", float)]
    assert not block.kwargs["on"]


@pytest.mark.parametrize("text", ["1.5", "true", "yes", "0", ".nan", "1e999", "'1,000'", "[1]", "null"])
def test_a_count_is_a_whole_number(text):
    with pytest.raises(InputError, match=r"^a\.yaml: block\.frames: should be .*\(found "):
        validate(Whole, parse_text(f"block: {{frames: {text}}}", "a.yaml"), "a.yaml")


def test_all_faults_come_at_once_with_the_nearest_name():
    raw = {"block": {"framse": 1, "gamma": 1.5, "engine": "torc", "clip": {"start": 1}, "own": "x"}, "zzz": 1}
    with pytest.raises(InputError) as caught:
        validate(Whole, raw, "a.json")
    assert str(caught.value).split("\n  ") == [
        "a.json has 7 errors:",
        "block.gamma: should be less than or equal to 1 (found 1.5)",
        "block.engine: unknown name; did you mean 'Torch'? (found 'torc')",
        "block.clip.start_val: is required",
        "block.clip.start: unknown key; did you mean 'start_val'?",
        "block.own: should be an import path such as 'module:Name' (found 'x')",
        "block.framse: unknown key; did you mean 'frames'?",
        "zzz: unknown key; choose from block",
    ]


def test_python_values_are_welcome_and_classes_are_dumped_as_paths():
    block = Block(frames=np.int64(3), own=Schedule)
    assert (block.frames, block.own) == (3, Schedule)
    assert block.model_dump(mode="json")["own"] == f"{__name__}:Schedule"
    assert Block(own="no_such_module:Name").own == "no_such_module:Name"


def test_names_match_in_any_case():
    assert match_name(" ppo", ["PPO", "DQN"], "algorithm") == "PPO"
    with pytest.raises(ValueError, match="unknown algorithm 'dqnn'; did you mean 'DQN'"):
        match_name("dqnn", ["PPO", "DQN"], "algorithm")
