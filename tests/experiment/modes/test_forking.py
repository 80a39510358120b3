"""`fork@RUN`."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import lab
from lab.agent import PPO as BuiltInPPO
from lab.agent import PPOConfig
from lab.runtime.checkpoint import read_state
from tests.experiment.support import DQN, PPO, SAC, cli, contents, outcome, policy_bytes, skip_analysis, table, tiny

A2C = {"name": "ActorCritic", "training_frequency": 16}
FIRST = {"env.max_frame": 100, "meta.final_eval_episodes": 1}
LONGER = {"env.max_frame": 200}


class OwnConfig(PPOConfig):
    rate: float = 0.1
    noise: float = 1.0


class Own(BuiltInPPO):
    """Copies one setting into a torch optimiser, and decays another."""

    Config = OwnConfig

    def __init__(self, setup):
        super().__init__(setup)
        self.extra = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=self.config.rate)
        self.noise = self.config.noise

    def update(self):
        self.noise /= 2
        return super().update() | {"rate": self.extra.param_groups[0]["lr"]}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    monkeypatch.chdir(tmp_path)


def train(algorithm=PPO, **options):
    return lab.train(tiny(FIRST | options.pop("values", {}), algorithm), workers=1, **options)


def fork(run, settings, **options):
    return lab.fork(run, settings=settings, workers=1, **options)


@pytest.mark.parametrize(
    ("algorithm", "values"),
    [(PPO, {"record": {}, "meta.rigorous_eval": 1}), (DQN, {"agent.memory.name": "PrioritizedReplay"})],
)
def test_a_fork_that_changes_nothing_equals_a_resume_and_needs_no_parent(algorithm, values):
    parent = train(algorithm, values=values | {"meta.max_session": 2})
    before = contents(parent.folder)
    copy, longer = fork(parent, {"name": "copy"}), fork(parent, LONGER)
    alone = fork(parent.folder / "tiny_t0_s1", LONGER)
    assert contents(parent.folder) == before and outcome(copy.folder) == outcome(parent.folder)
    lab.train(resume=parent, settings=LONGER, workers=1)
    expected = [outcome(parent.folder, unit) for unit in ("t0_s0", "t0_s1")]
    assert [outcome(longer.folder, unit) for unit in ("t0_s0", "t0_s1")] == expected
    assert outcome(alone.folder) == expected[1]
    if "record" in values:
        recorded = [lab.experience.load(each.folder / "episodes/tiny_t0_s1") for each in (parent, longer)]
        assert [each.actions.tolist() for each in recorded[0]] == [each.actions.tolist() for each in recorded[1]]
    shutil.rmtree(parent.folder)
    assert outcome(lab.train(resume=copy, settings=LONGER, workers=1).folder) == expected[0]
    provenance = json.loads((longer.folder / "tiny_spec.json").read_text())["provenance"]
    assert (provenance["parent"], provenance["forked_at"]) == (str(parent.folder), [100, 100])


@pytest.mark.parametrize(
    ("algorithm", "changes"),
    [
        (PPO, {"agent.net.optim_spec.lr": 0.01, "agent.algorithm.entropy_coef_spec": 0.5}),
        (PPO, {"agent.algorithm.gamma": 0.5, "agent.algorithm.symlog": True, "agent.algorithm.time_horizon": 48}),
        (PPO, {"agent.net.lr_scheduler_spec": {"name": "LinearToZero", "frame": 300}}),
        (A2C, {"agent.algorithm.lam": 0.1}),
        (DQN, {"agent.algorithm.gamma": 0.5, "agent.memory.batch_size": 8, "agent.net.polyak_coef": 0.5}),
        (SAC | {"fixed_alpha": 0.2}, {"agent.algorithm.fixed_alpha": 0.9}),
    ],
)
def test_a_fork_before_the_first_update_equals_a_run_that_had_its_settings_all_along(algorithm, changes):
    parent = train(algorithm, values={"env.max_frame": 10})
    expected = train(algorithm, values=changes).folder
    forked = fork(parent, changes | {"env.max_frame": 100})
    assert policy_bytes(forked.folder) == policy_bytes(expected) and table(forked.folder) == table(expected)
    assert forked.sessions[0].exact_resume


def test_a_rate_of_zero_stops_learning_on_the_recording_engine_too():
    parent = train(values={"meta.engine": "fused"})
    changes = {"agent.net.optim_spec.lr": 0, "agent.algorithm.minibatch_size": 16}
    forked, unchanged = fork(parent, LONGER | changes), fork(parent, LONGER)
    values = [lab.load_policy(run, "latest").value([0.1, 0.2, 0.1, 0.2]) for run in (parent, forked, unchanged)]
    assert values[0] == values[1] != values[2]
    assert [row["lr"] for row in table(forked.folder)] == ["0.0003", "0.0003", "0.0", "0.0"]


def test_a_users_algorithm_gets_new_settings_unless_training_has_moved_them():
    parent = train(PPO | {"name": Own})
    forked = fork(parent, LONGER | {"agent.algorithm.rate": 0.7}, trust=True)
    assert [row["rate"] for row in table(forked.folder)] == ["0.1", "0.1", "0.7", "0.7"]
    with pytest.raises(lab.InputError, match=r": agent.algorithm.noise cannot change in a fork.*`noise`"):
        fork(parent, LONGER | {"agent.algorithm.rate": 0.7, "agent.algorithm.noise": 2}, trust=True)
    with pytest.raises(lab.InputError, match="names code to import"):
        fork(parent, LONGER)
    assert len(list(Path("data").iterdir())) == 2


def test_a_change_that_cannot_apply_is_refused_by_name():
    own = {"agent.net.actor_optim_spec": {"lr": 0.1}, "agent.net.critic_optim_spec": {"lr": 0.1}}
    parent = train(DQN, values=own | {"agent.algorithm.explore_var_spec.end_step": 60})
    before = contents("data")
    refused = {
        **{"agent.net.hid_layers": [9], "agent.net.hid_layers_activation": "Tanh", "agent.net.init_fn": "normal_"},
        **{"agent.algorithm.name": "DoubleDQN", "agent.memory.max_size": 70, "agent.warm_start": "latest"},
        **{"env.num_envs": 2, "env.reward_scale": 2, "env.max_frame": 50, "env.vector": "native", "record": {}},
        **{"meta.seed": 1, "meta.max_session": 2, "meta.rigorous_eval": 1, "search.env.max_t__choice": [1]},
        **{"agent.net.optim_spec.lr": 0.5, "agent.algorithm.training_start_step": 20},
    }
    for key, value in refused.items():
        with pytest.raises(lab.InputError, match=f"{key}.* (cannot change|can only grow|would have no effect)"):
            fork(parent, LONGER | {key: value})
    with pytest.raises(lab.InputError, match=r"optim_spec.name cannot change"):
        fork(parent, LONGER | {"agent.net.actor_optim_spec": {"name": "RMSprop"}})
    with pytest.raises(lab.InputError, match="explore_var_spec would have no effect"):
        fork(parent, LONGER | {"agent.algorithm.explore_var_spec.start_val": 0.5})
    with pytest.raises(lab.InputError, match=r"gamma would have no effect.*raise env.max_frame"):
        fork(parent, {"agent.algorithm.gamma": 0.5})
    assert contents("data") == before


def test_a_search_forks_its_best_trial_whatever_its_spec_says():
    spec = tiny(FIRST | {"meta.seed": None, "search": {"agent.algorithm.gamma__grid_search": [0.3, 0.6]}})
    search = lab.search(spec, workers=1)
    forked = fork("latest", LONGER, spec=spec, run_id="on")
    trial = search.folder / f"tiny_t{search.best['trial']}_spec.json"
    assert outcome(forked.folder) == outcome(lab.train(trial, settings=LONGER, workers=1).folder)
    assert fork("latest", LONGER, spec=spec, run_id="on").folder == forked.folder


def test_a_fork_with_a_run_id_survives_a_kill_while_copying_and_its_parents_removal():
    parent, other = train(DQN, run_id="parent"), train(run_id="other")
    command = (
        "fork@parent",
        "--run-id=child",
        "--set=env.max_frame=200",
        "--set=agent.algorithm.gamma=0.5",
        "--workers=1",
    )
    assert cli(*command).status == 0
    expected = outcome("data/child")
    for path in Path("data/child").glob("*_spec.json"):
        path.unlink()
    assert cli(*command).status == 0 and outcome("data/child") == expected
    assert "is a fork of" in cli(f"fork@{other.folder}", *command[1:]).err
    shutil.rmtree(parent.folder)
    assert cli(*command).status == 0 and outcome("data/child") == expected


def test_the_command_that_extends_or_forks_a_run_can_be_given_again_and_keeps_its_schedules():
    schedule = {"name": "LinearToZero", "frame": "${frames}"}
    spec = tiny(FIRST | {"env.max_frame": "${frames}", "agent.net.lr_scheduler_spec": schedule})
    lab.train(spec, settings={"frames": 40}, run_id="first", workers=1)
    for _ in range(2):
        forked = fork("first", {"frames": 70}, spec=spec, run_id="fork")
        extended = lab.train(spec, settings={"frames": 70}, run_id="first", workers=1)
    assert outcome(forked.folder) == outcome(extended.folder) and table(extended.folder)[-1]["lr"] == "0.0"


def test_a_fork_takes_along_the_data_that_its_parent_was_given_in_memory():
    data = lab.experience.load(lab.record("random", spec=tiny(), episodes=3, out="episodes").out)
    parent = lab.train(tiny({"env": None, "dataset": {"path": data, "max_step": 4}}, {"name": "BC"}), workers=1)
    forked = fork(parent, {"dataset.max_step": 6})
    longer = {"settings": {"dataset.max_step": 8}, "workers": 1}
    expected = policy_bytes(lab.train(resume=parent, **longer).folder)
    shutil.rmtree(parent.folder)
    assert policy_bytes(lab.train(resume=forked, **longer).folder) == expected


def test_a_fork_is_pooled_with_other_runs_only_if_it_changed_nothing():
    parent, gamma = train(), {"agent.algorithm.gamma": 0.5}
    changed = fork(fork(parent, gamma | {"env.max_frame": 150}), LONGER)
    runs = [changed, fork(parent, LONGER), train(values=LONGER), train(values=LONGER | gamma)]
    assert set(lab.compare([run.folder for run in runs]).table().method) == {
        "PPO (agent.algorithm.gamma=0.5, provenance.earlier=null)",
        "PPO (agent.algorithm.gamma=0.99, provenance.earlier=null)",
        'PPO (agent.algorithm.gamma=0.5, provenance.earlier="algorithm.gamma=0.99 until 100")',
    }


def test_a_fork_may_widen_c51s_support():
    parent = train(DQN | {"name": "C51", "num_atoms": 5, "v_min": -2, "v_max": 6})
    folder = fork(parent, LONGER | {"agent.algorithm.v_max": 10}).folder
    state = read_state(next(folder.glob("model/*_resume.safetensors")), open_segment=str)
    assert state["stages"][0]["algorithm"]["support"].tolist() == [-2, 1, 4, 7, 10]
