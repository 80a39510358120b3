"""A Dict action's keys must survive a saved policy's JSON."""

import pytest
from gymnasium import spaces

from lab.agent.actions import describe_actions
from lab.util.errors import InputError


def test_a_key_that_is_no_string_is_refused():
    with pytest.raises(InputError, match=r"must be strings, but .* has the key 7"):
        describe_actions(spaces.Tuple([spaces.Dict({7: spaces.Discrete(2)})]))
