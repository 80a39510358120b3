import sys
from pathlib import PureWindowsPath

import pytest

from lab.util.formatting import format_command, format_number


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.963, "0.963"), (-0.04567, "-0.0457"), (3, "3.00"), (1234.56, "1234.6"), (-0.0, "0"), (2.5e-9, "2.5e-09")],
)
def test_a_number_keeps_three_significant_digits(value, text):
    assert format_number(value) == text


def test_a_command_is_quoted_for_the_systems_shell(monkeypatch):
    words = ("run-lab", PureWindowsPath("train@data/a"), "my runs", "a&b")
    monkeypatch.setattr(sys, "platform", "linux")
    assert format_command(*words) == r"run-lab 'train@data\a' 'my runs' 'a&b'"
    monkeypatch.setattr(sys, "platform", "win32")
    assert format_command(*words) == r'run-lab train@data\a "my runs" "a&b"'
