"""Marks for tests of simulators that the `dev` extra leaves out on some machines."""

from importlib.util import find_spec

import pytest

needs_box2d = pytest.mark.skipif(find_spec("Box2D") is None, reason="needs Box2D")
