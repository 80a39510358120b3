import pytest

from lab.spec.overrides import with_values
from lab.spec.search_space import Dimension, parse_search
from lab.util.errors import InputError


@pytest.mark.parametrize(
    "block",
    [
        {"env.num_envs__qrandint": [2, 8.0, 2], "agent.net.hid_layers__choice": [[8], [8, 8]]},
        {"env": {"num_envs__qrandint": [2, 8, "2"]}, "agent": {"net.hid_layers__CHOICE": [[8], [8, 8]], "memory": {}}},
        {"env": [{"num_envs__qrandint": [2, 8, 2]}], "agent": [{"net": {"hid_layers__choice": [[8], [8, 8]]}}]},
    ],
)
def test_every_form_gives_the_same_dimensions(block):
    assert parse_search(block) == [
        Dimension("agent.net.hid_layers", "choice", ([8], [8, 8])),
        Dimension("env.num_envs", "qrandint", (2, 8, 2)),
    ]


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        ({"a": {"b_choice": [1]}}, "search.a.b_choice: .*two underscores"),
        ({"a__unifrom": [0, 1]}, "did you mean 'uniform'"),
        ({"a__choice": []}, "list of values"),
        ({"a__uniform": [1, 0]}, "low < high"),
        ({"a__uniform": [False, True]}, "low < high"),
        ({"a__loguniform": [0, 1]}, "0 < low"),
        ({"a__randint": [0, 1.5]}, "whole numbers"),
        ({"a__qrandint": [0, 4]}, "step"),
        ({"a__normal": [0, 0]}, "std > 0"),
        ({"a.b__choice": [1], "a": {"b__normal": [0, 1]}}, "a.b is searched already"),
        ({f"{key}__grid_search": list(range(10)) for key in "abcdef"}, "1,000,000 points"),
        ({"a__choice": 1, "b__choice": 1}, "2 errors"),
        ("yes", "KEY__KIND"),
    ],
)
def test_faults_are_named(block, cause):
    with pytest.raises(InputError, match=cause):
        parse_search(block)


def test_a_setting_replaces_or_removes_a_dimension_in_either_form():
    data = {"search": {"a": {"b__choice": [1]}, "a.c__choice": [1], "a.d__choice": [1]}}
    changed = with_values(data, {"search.a.b__uniform": [0, 1], "search.a.c__choice": None})
    assert changed == {"search": {"a.b__uniform": [0, 1], "a.d__choice": [1]}}
