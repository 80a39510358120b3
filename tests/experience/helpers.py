"""Episodes and comparisons for the tests of datasets."""

import json
from pathlib import Path

import numpy as np

from lab.cli.dataset import main
from lab.experience import Episode
from lab.util.trees import leaves

FIXTURES = Path(__file__).parent / "fixtures"


def numbered_episodes(lengths, final=True):
    """An observation is (episode, step), so any sample tells where it came from. Even episodes terminate."""
    return [
        Episode(
            np.array([(index, step) for step in range(length + final)], np.float32),
            np.linspace(-2, 2, length, dtype=np.float32)[:, None],
            np.arange(1, length + 1, dtype=np.float32),
            terminated=index % 2 == 0,
            truncated=index % 2 == 1,
        )
        for index, length in enumerate(lengths)
    ]


def assert_same(found, expected):
    found, expected = leaves(found), leaves(expected)
    assert found.keys() == expected.keys()
    for path, column in expected.items():
        np.testing.assert_array_equal(found[path], column, strict=True, err_msg=path)


def run_json(capsys, *words):
    """A dataset command's exit status and JSON output."""
    status = main([*map(str, words), "--json"])
    return status, json.loads(capsys.readouterr().out)
