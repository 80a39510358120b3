from scripts.kill_and_resume import kill_and_resume


def test_a_recording_run_killed_at_a_random_moment_ends_as_an_undisturbed_one(tmp_path, capsys):
    """Training and search are killed in tests/cli and tests/experiment/search."""
    assert kill_and_resume(["recording"], kills=1, seed=9, scratch=tmp_path) == []
    assert "recording: killed 1 times; the same" in capsys.readouterr().out
