import pytest

from scripts.kill_and_resume import kill_and_resume


@pytest.mark.parametrize("scenario", ["recording", "comparison"])
def test_a_run_killed_at_a_random_moment_ends_as_an_undisturbed_one(scenario, tmp_path, capsys):
    """Training and search are killed in tests/cli and tests/experiment/search."""
    assert kill_and_resume([scenario], kills=1, seed=9, scratch=tmp_path) == []
    assert f"{scenario}: killed 1 times; the same" in capsys.readouterr().out
