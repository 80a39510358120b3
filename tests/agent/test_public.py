"""The built-in algorithms are written with what a user has, and the manual says what that is."""

import ast
import inspect
import math
import re
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import get_type_hints

import pytest
import torch

import lab.agent
from lab.agent import PPO, Batch, Samples, Setup, Transition
from lab.agent.algorithms import NAMES, OFFLINE_NAMES, algorithm_class
from lab.util.errors import InputError
from tests.agent.helpers import quick_agent, trained
from tests.agent.test_extras import COSTLY

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/own-algorithm.md").read_text()
PUBLIC_MODULES = ("lab.maths.losses", "lab.maths.returns", "lab.spec.config")
BUILT_IN = [algorithm_class(name) for name in (*NAMES, *OFFLINE_NAMES)]
CARTPOLE = {"name": "CartPole-v1"}


def lab_imports(path):
    nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
    return [(node.module, each.name) for node in nodes if node.module.startswith("lab") for each in node.names]


def listed(heading):
    """Return the names in the first and in the second column of each row under a heading."""
    section = MANUAL.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \| (.*?) \|", section, re.MULTILINE)
    return [[re.findall(r"`(\w+)", cell) for cell in row] for row in rows]


def test_built_in_files_and_examples_import_only_public_names():
    for path in {Path(inspect.getfile(kind)) for kind in BUILT_IN}:
        for module, name in lab_imports(path):
            assert module in PUBLIC_MODULES or getattr(lab.agent, name) is getattr(import_module(module), name)
    used = {module for path in ROOT.glob("docs/examples/*.py") for module, _ in lab_imports(path)}
    assert used <= {"lab.agent", *PUBLIC_MODULES}
    assert all(f"`{module}`" in MANUAL for module in PUBLIC_MODULES)


def test_type_checkers_see_every_export():
    seen = [name for module, name in lab_imports(Path(lab.agent.__file__)) if module.startswith("lab.agent")]
    assert sorted(seen) == lab.agent.__all__


@pytest.mark.parametrize("kind", BUILT_IN)
def test_an_algorithm_is_exported_with_a_typed_config(kind):
    assert getattr(lab.agent, kind.__name__) is kind and getattr(lab.agent, kind.Config.__name__) is kind.Config
    declared = get_type_hints(kind)["config"]
    assert issubclass(kind.Config, declared) and declared.model_fields.keys() == kind.Config.model_fields.keys()


def test_the_manual_lists_every_field():
    found = {}
    for (record,), names in listed("Records"):
        found.setdefault(record, set()).update(names)
    expected = {kind.__name__: set(kind._fields) for kind in (Batch, Samples, Transition)}
    assert found == expected | {"Setup": {field.name for field in fields(Setup)} | {"num_envs"}}


def test_the_manual_lists_every_hook():
    hooks, common = {}, {name for names, _ in listed("What to write") for name in names}
    for classes, names in listed("Change a built-in algorithm"):
        for name in classes:
            hooks.setdefault(getattr(lab.agent, name), set()).update(names)
    assert [(kind, name) for kind, names in hooks.items() for name in names if not hasattr(kind, name)] == []
    for kind in (*BUILT_IN, lab.agent.ContinuousCQL, lab.agent.DiscreteCQL):
        own = {name for name, each in vars(kind).items() if inspect.isfunction(each) and name[0] != "_"}
        known = {name for base in kind.__mro__ for name in hooks.get(base, ())}
        assert own <= known | common, kind


@pytest.mark.parametrize("name", ["Steady", "Predicting", "Careful"])
def test_the_manuals_short_examples_learn_in_a_recording(name):
    names = {"__name__": "__main__"}
    exec(
        next(code for code in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if f"class {name}(" in code), names
    )
    algorithm = trained(quick_agent(names[name]), COSTLY, 60, engine="fused").algorithm
    assert algorithm.opt_step == 8 and math.isfinite(algorithm.diagnostics["loss"]) and algorithm.batch_step.is_replayed


class Unlogged(PPO):
    def _step(self, samples, *settings):
        return super()._step(samples, *settings) | {"seven": samples.value.mean() * 0 + 7}


class Logged(Unlogged):
    logged = (*PPO.logged, "seven")


class ByPosition(PPO):
    """A step of the first release returned a vector, and a subclass's `update` got one."""

    def _step(self, samples, *settings):
        return torch.stack(list(super()._step(samples, *settings).values())).detach() * 0 + torch.arange(6.0)

    def update(self):
        samples = self.tensors(self.take_samples())
        first = self.step(samples, self.old_log_prob(samples), 0.2, 0.0, 1.0)
        self.count_step()
        return dict(zip(self.logged, first.tolist(), strict=False))


@pytest.mark.parametrize("engine", ["torch", "fused"])
def test_a_step_logs_by_name(engine):
    row = trained(quick_agent(Logged), CARTPOLE, 40, engine=engine).metrics()
    assert row["seven"] == 7 and math.isfinite(row["explained_variance"]) and 0 < row["entropy"] < 0.7


def test_a_diagnostic_that_is_not_declared_is_named():
    with pytest.raises(InputError, match=r"returns \['seven'\]; add them to its `logged`"):
        trained(quick_agent(Unlogged), CARTPOLE, 20)


def test_a_step_may_log_by_position():
    row = trained(quick_agent(ByPosition), CARTPOLE, 20).metrics()
    assert (row["entropy"], row["clip_fraction"]) == (1, 5)
