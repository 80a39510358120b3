"""Programs written against a release keep working. Names, optional parameters, flags and spec keys may be added."""

import json
from itertools import takewhile
from pathlib import Path
from pkgutil import resolve_name

import pytest

import lab
from lab.util.mode import MODES
from scripts.store_interface import options, parameters, spec_keys

RELEASED = json.loads((Path(__file__).with_name("stored") / "interface_v1.json").read_text())


def takes_every_call(old, new):
    """Whether the parameters `new` accept each call that `old` did, and mean the same by it."""

    def positional(words):
        return [word.rstrip("=") for word in takewhile(lambda word: word[0] != "*", words) if word != "/"]

    def required(words):
        return {word for word in words if word.isidentifier()}

    kept = {word.rstrip("=") for word in old} - {"*", "/"} <= {word.rstrip("=") for word in new}
    return kept and positional(new)[: len(positional(old))] == positional(old) and required(new) <= required(old)


@pytest.mark.parametrize(
    ("new", "accepted"),
    [
        ("a b= * c=", True),
        ("a= b= d= c= * e=", True),
        ("a b= * c= d", False),
        ("a b * c=", False),
        ("a * b= c=", False),
        ("a d= b= * c=", False),
        ("a b= * d=", False),
    ],
)
def test_only_optional_parameters_may_be_added(new, accepted):
    assert takes_every_call(["a", "b=", "*", "c="], new.split()) == accepted


def test_released_names_are_where_they_were_and_take_the_same_arguments():
    broken = {}
    for name, old in RELEASED["names"].items():
        try:
            target = resolve_name(name)
        except (ImportError, AttributeError):
            broken[name] = "is gone"
            continue
        if old is not None and not takes_every_call(old, new := parameters(target) or []):
            broken[name] = f"took {old}, and takes {new}"
    assert broken == {}


@pytest.mark.parametrize("command", RELEASED["options"])
def test_released_options_are_still_there(command):
    assert set(RELEASED["options"][command]) <= set(options(command))


def test_released_modes_are_still_there():
    assert {"check", "train", "search", "dev", "eval", "enjoy", "record", "export"} <= set(MODES)


def test_released_spec_keys_and_their_choices_are_still_there():
    for case in RELEASED["specs"]:
        spec = lab.load_spec({"name": "keys"}, settings=case["values"])
        assert set(case["keys"]) <= set(spec_keys(spec)), case["values"]
