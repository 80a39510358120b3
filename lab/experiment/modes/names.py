"""The modes by name, and MODE@RUN."""

from typing import NamedTuple

from lab.spec.names import suggest
from lab.util.errors import InputError
from lab.util.mode import MODES

TRAINING_MODES = ("train", "search", "fork", "dev")
RUN_ID_MODES = ("train", "search", "fork")
PLAYBACK_MODES = ("eval", "enjoy", "record", "export", "estimate")
RANDOM = "random"  # as the RUN of `record`: no run, but a policy that acts at random
_OTHER_WORDS = {
    **dict.fromkeys(("learn", "fit", "run"), "train"),
    **dict.fromkeys(("resume", "continue"), "train@latest"),
    **dict.fromkeys(("tune", "optimize", "sweep"), "search"),
    **dict.fromkeys(("test", "evaluate"), "eval"),
    **dict.fromkeys(("play", "render", "watch"), "enjoy"),
}

MODES_HELP = """\
modes:
  check                 validate the spec, build its parts and print it resolved
  train                 train an agent, in a new folder
  search                tune the keys in the spec's search block
  train@RUN, search@RUN resume a run, or extend it
  fork@RUN              go on from a run's checkpoints in a new folder, with the --set changes
  dev                   one session in this process, with debug logging and gradient checks
  eval[@RUN]            score a saved policy
  enjoy[@RUN]           show it in a window, or write a video where there is no display
  record[@RUN]          write its episodes as a dataset; record@random plays at random
  export[@RUN]          write it as ONNX
  estimate[@RUN]        judge its discounted return by logged episodes, with no environment"""


class Mode(NamedTuple):
    name: str
    run: str | None  # what follows the @, if there is one


def parse_mode(word: str) -> Mode:
    name, at, run = word.partition("@")
    if name.lower() not in MODES:
        meant = _OTHER_WORDS.get(name.lower())
        hint = f"did you mean {meant!r}?" if meant else suggest(name, MODES)
        raise InputError(f"a command ends in a mode, and {name!r} is not one; {hint}")
    mode = Mode(name.lower(), (run or "latest") if at else None)
    if mode.run and mode.name in ("check", "dev"):
        raise InputError(f"{mode.name} takes no @RUN; give a saved spec as the SPEC, or resume with train@{mode.run}")
    return mode
