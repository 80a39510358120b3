from types import MappingProxyType
from typing import NamedTuple

import pytest

from lab.util.trees import map_data, map_tree


class Pair(NamedTuple):
    left: object
    right: object


def test_trees_are_matched_by_key_and_position_and_lists_are_leaves():
    added = map_tree(lambda a, b: a + b, {"x": Pair(1, (2,)), "y": [3]}, {"y": [30], "x": (10, (20,))})
    assert added == {"x": (11, (22,)), "y": [3, 30]}
    assert type(added["x"]) is Pair
    with pytest.raises(ValueError, match="shorter"):
        map_tree(max, (1, 2), (1,))


def test_lists_and_any_mapping_nest_in_data():
    assert map_data(str, MappingProxyType({"a": [1, (None, {})]})) == {"a": ["1", ("None", {})]}
