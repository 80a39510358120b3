"""The tests that `make test-fast` leaves out. They are named in part, so that a file keeps its mark when it moves.

A unit test runs in this process, in about a second at most. `pytest -m "not slow" --durations 30` finds those that
belong here.
"""

from pathlib import Path

TESTS = Path(__file__).parent

# Parts of paths below tests/
FILES = (
    # whole runs and commands
    "cli/",
    "experiment/",
    "test_drawn_specs.py",
    "test_manual.py",
    "test_kwargs.py",
    "test_pipeline.py",
    "test_random_kills.py",
    "test_stored.py",
    "test_stored_runs.py",
    "test_tutorial.py",
    # every algorithm trained, in each action space and on both engines
    "test_contract.py",
    "test_engines.py",
    # other processes
    "test_hogwild.py",
    "test_local.py",
    "test_processes.py",
    "test_ray.py",
    "test_workers.py",
    "test_nested_actions.py",
    "test_own_policy.py",
    "test_questions.py",
    # ONNX
    "test_export.py",
    "policy/test_state.py",
)

# Parts of the names of test functions
NAMES = (
    # training to a threshold
    "learns_the_known_answer",
    "learning_a_cue",
    "the_example_trains",
    # other processes, and servers
    "a_command_and_its_worker",
    "avx_512_off",
    "compile_once_between_them",
    "in_a_browser",
    "in_a_subprocess",
    "in_subprocesses",
    "killed",
    "mujoco",
    "s3",
    "a_failed_look_up",
    "without_leave_to_list",
    # ONNX
    "an_export",
    "and_exports",
    "its_export",
    "network_exports",
    # every byte of a file
    "a_flipped_bit",
    "fuzzed",
)


def is_slow(path: Path, function: str) -> bool:
    file = path.relative_to(TESTS).as_posix()
    return any(part in file for part in FILES) or any(part in function for part in NAMES)
