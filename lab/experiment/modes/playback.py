"""Opening saved policies, for `eval`, `enjoy`, `record` and `export`. None of those changes a training file."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from lab.agent.policy.trained import Policy
from lab.agent.policy.units import stated_units
from lab.env.config import EnvConfig
from lab.env.evaluation.held_out import merged_over, require_sizes, require_spaces
from lab.experiment.baselines import Episodes, returns_of
from lab.experiment.meta import Meta
from lab.experiment.request import Request
from lab.experiment.session.plan import evaluation_seed
from lab.experiment.session.policies import build_policy
from lab.results import layout
from lab.results.finding import best_first, checkpoint_named
from lab.results.saved_spec import SavedSpec, read_saved_spec
from lab.runtime.checkpoint import Checkpoints, read_state
from lab.runtime.options import Options
from lab.runtime.state import State
from lab.spec.overrides import with_values
from lab.spec.validation import validate
from lab.util.dicts import flatten, is_under, lookup, unflatten
from lab.util.errors import DamagedFileError, InputError, LabError, naming
from lab.util.machine import limit_threads, preserved_threads
from lab.util.mode import lab_mode
from lab.util.paths import Prepath, output_file
from lab.util.seeding import draw_seed, preserved_global_random
from lab.util.tracebacks import showing_own_frames

log = logging.getLogger(__name__)

DEFAULT_EPISODES = {"eval": 10, "enjoy": 3, "record": 10}
LINE_SECONDS = 5.0  # between lines of progress


@contextmanager
def playing(mode: str) -> Iterator[None]:
    """Use one thread: on a busy machine, threads that share one observation mostly wait for each other."""
    with lab_mode(mode), showing_own_frames(), preserved_threads():
        limit_threads(1)
        yield


def read_policy(path: Path, request: Request) -> Policy:
    state = read_state(path)
    with preserved_global_random():
        return build_policy(state if "agent" in state else _from_saved_spec(path) | state, request.trust)


def _from_saved_spec(path: Path) -> State:
    """Return what questions need and the first release's policy files lack, if the session's spec is there."""
    try:
        spec = read_saved_spec(Prepath.parse(path)).data
        return {"agent": spec["agent"], "rewards": stated_units(spec.get("env") or {}, spec.get("dataset") or {})}
    except (LabError, KeyError):
        return {}


@dataclass(frozen=True)
class SavedSession:
    """A session's policy, and the environment in which to run it. The agent's block of its spec is never needed."""

    prepath: Prepath
    checkpoint: str
    request: Request

    @cached_property
    def policy(self) -> Policy:
        try:
            return read_policy(layout.policy(self.prepath, self.checkpoint), self.request)
        except DamagedFileError as error:
            other = "latest" if self.checkpoint == "best" else "best"
            advice = f"Use --checkpoint {other}"
            if Checkpoints(self.prepath).exist and not self.checkpoint.isdecimal():
                result = layout.result(self.prepath)
                advice += f"; or delete {result} and resume the run, which writes its policies anew"
            raise DamagedFileError(f"{error}. {advice}") from None

    @cached_property
    def env(self) -> EnvConfig:
        config, trained_in = self._checked(self._saved.data.get("env"), "env"), read_saved_spec(self.prepath).data
        if trained_in.get("env") not in (None, self._saved.data["env"]):
            require_sizes(config, self.policy.observation_space, self.policy.action_space)
        return config

    @cached_property
    def evaluation_env(self) -> EnvConfig:
        env, changes = self._saved.data.get("env"), self._saved.data.get("eval_env")
        if changes is None:
            return self.env
        with naming("eval_env"):
            if not isinstance(changes, dict):
                raise InputError(f"should be a mapping of keys to values (found {changes!r})")
            block = merged_over(env or {}, changes)
        config = self._checked(block, "eval_env")
        if env:  # spaces that were read off a dataset may be narrower than an environment's
            require_spaces(config, self.policy.observation_space, self.policy.action_space)
        for path in flatten({"env": changes}).keys() & flatten(unflatten(self.request.overrides)).keys():
            log.warning("eval_%s is set, and holds in place of %s", path, path)
        return config

    @property
    def held_out(self) -> dict[str, Any]:
        """Return where the evaluation's environment is not the training's, by dotted path."""
        saved = read_saved_spec(self.prepath).data.get("env")  # an older release's lacks the keys that came since
        trained = flatten(validate(EnvConfig, saved, "env").model_dump(mode="json")) if saved else {}
        block = flatten(self.evaluation_env.model_dump(mode="json", exclude_defaults=not trained))
        return {
            path: value for path, value in block.items() if trained.get(path, value if value == {} else None) != value
        }

    @cached_property
    def meta(self) -> Meta:
        meta = validate(Meta, self._saved.data.get("meta"), f"{self._saved.path}: meta")
        if meta.seed is None:
            meta = meta.model_copy(update={"seed": draw_seed()})
        asks_for_other_episodes = self.request.overrides.keys() & {"meta.seed", "meta.eval_seed"} == {"meta.seed"}
        return meta.model_copy(update={"eval_seed": None}) if asks_for_other_episodes else meta

    def seed(self, purpose: str) -> int:
        """Return a seed that neither training nor the session's own evaluations have used."""
        return evaluation_seed(self.meta, purpose)

    def origin(self) -> dict[str, str]:
        """Say where the policy comes from, for a file that will leave the folder."""
        spec = self._saved.data
        origin = {
            "run": self.prepath.folder.name,
            "session": self.prepath.stem,
            "checkpoint": self.checkpoint,
            "algorithm": lookup(spec, "agent.algorithm.name"),
            "env": lookup(spec, "env.name"),
            "git_commit": self._saved.provenance.get("git_commit"),
        }
        return {key: str(value) for key, value in origin.items() if value}

    def _checked(self, block: Any, key: str) -> EnvConfig:
        if block is None:
            raise InputError(f"{self.prepath.stem} was trained with no environment; name one with --set env.name=ID")
        self.request.require_trust(block, self._saved.path)
        return validate(EnvConfig, block, f"{self._saved.path}: {key}")

    @cached_property
    def _saved(self) -> SavedSpec:
        saved = read_saved_spec(self.prepath)
        return saved._replace(data=with_values(saved.data, self.request.overrides))


def find_sessions(
    run: str | Path, request: Request, options: Options, settable: tuple[str, ...] = ("env", "meta.seed")
) -> list[SavedSession]:
    """Return the sessions of RUN that have a policy, the best first. A policy's file as RUN names its checkpoint."""
    checkpoint = checkpoint_named(run, options.checkpoint)
    found = request.find_run(run, options.data_dir)
    usable = best_first(found, checkpoint)
    if not request.source and (unused := [path for path in request.overrides if not is_under(path, settable)]):
        raise InputError(f"--set {unused[0]} cannot change a saved policy; only {', '.join(settable)} apply")
    for each in usable:
        if each.status != "done" and found.session is None and not checkpoint.isdecimal():
            log.warning("%s is %s: its policy is from frame %d", each.prepath.stem, each.status, each.result.frames)
    return [SavedSession(each.prepath, checkpoint, request) for each in usable]


def export(run: str | Path, request: Request, options: Options) -> Path:
    from lab.agent.policy.export import export_onnx

    session, out = find_sessions(run, request, options)[0], options.out
    path = output_file(out or layout.onnx(session.prepath, session.checkpoint), "policy.onnx")
    if path.suffix.lower() not in ("", ".onnx"):
        raise InputError(f"a policy is exported as ONNX, not as {path.suffix}; name it {path.with_suffix('.onnx')}")
    with lab_mode("export"):
        export_onnx(session.policy, path, session.origin())
    return path


def logging_progress(episodes: int) -> Callable[[int], None]:
    started = said = time.monotonic()

    def say(ended: int) -> None:
        nonlocal said
        if time.monotonic() - said >= LINE_SECONDS:
            said = time.monotonic()
            log.info("%d/%d episodes in %.0f s", ended, episodes, said - started)

    return say


def scores(episodes: Episodes) -> dict[str, Any]:
    returns = returns_of(episodes)
    return {"returns": returns, "lengths": [int(episode["length"]) for episode in episodes], "mean": fmean(returns)}
