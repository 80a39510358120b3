import json

import pytest

from lab.agent.algorithms import algorithm_class
from lab.agent.nets.config import NET_TYPES, NetConfig
from lab.env.config import EnvConfig
from lab.env.tasks import no_velocity
from lab.env.tasks.registry import canonical_name
from lab.experiment.schema import Spec
from lab.spec.overrides import with_values
from lab.spec.reading import read_spec, read_specs
from lab.spec.search_space import parse_search
from lab.spec.upgrade import algorithm, env, net
from lab.spec.validation import validate
from lab.util.dicts import flatten
from lab.util.errors import InputError

EACH_VERSION = pytest.mark.parametrize("version", [4, 5])
ARC = {"modules": {"body": {"Sequential": [{"LazyLinear": {"out_features": 8}}, {"ReLU": None}]}}}


def slm_spec(version, name="PPO", changes=()):
    """About the least that SLM Lab accepts, with `changes` by dotted path."""
    replays = name in ("VanillaDQN", "DQN", "DoubleDQN", "SoftActorCritic", "CrossQ")
    agent = {
        "name": "label",
        "algorithm": {"name": name, "gamma": 0.9, "action_pdtype": "default", "explore_var_spec": None},
        "memory": {"name": "Replay", "batch_size": 8, "max_size": 1e3} if replays else {"name": "OnPolicyBatchReplay"},
        "net": {"type": "MLPNet", "hid_layers": [8], "hid_layers_activation": "selu"},
    }
    spec = {
        "agent": agent,
        "env": {"name": "CartPole-v1", "max_t": None, "max_frame": 1e3, "num_envs": 3},
        "meta": {"distributed": False, "max_session": 2, "max_trial": 1},
    }
    spec = with_values(spec, dict(changes))
    return spec | {"agent": [spec["agent"]], "env": [spec["env"]], "body": {"num": 1}} if version == 4 else spec


def load(spec, settings=()):
    raw = read_spec(spec, settings=settings)
    return validate(Spec, raw.data, raw.source)


def assert_resolves(spec, expected, settings=()):
    values = flatten(load(spec, settings).to_dict())
    assert {path: values[path] for path in expected} == expected


@EACH_VERSION
@pytest.mark.parametrize("name", algorithm.KEYS)
def test_every_algorithm_upgrades_quietly_to_a_spec_of_our_own(version, name, caplog):
    spec = load(slm_spec(version, name))
    again = read_spec(spec.to_dict())
    assert not again.from_slm_lab
    assert validate(Spec, again.data, "saved").to_dict() == spec.to_dict()
    assert not caplog.records


def test_the_tables_of_keys_agree_with_the_schema():
    slm_keys = set().union(*algorithm.KEYS.values())
    for name, keys in algorithm.KEYS.items():
        assert keys == slm_keys & set(algorithm_class(name).Config.model_fields), name
    for name, keys in net.KEYS.items():
        assert keys <= set(NET_TYPES[name].model_fields) - set(NetConfig.model_fields), name
    assert set(env.OWN_KEYS) == set(EnvConfig.model_fields)


def test_successors_exist():
    from gymnasium import registry

    assert all(canonical_name(name) in registry | no_velocity.SPECS for name in env.SUCCESSORS.values())


def test_slm_labs_defaults_apply_to_its_specs_alone():
    theirs = {
        "agent.algorithm.minibatch_size": 4,
        "agent.algorithm.val_loss_coef": 1.0,
        "agent.net.init_fn": None,
        "agent.net.actor_init_std": None,
        "agent.net.log_std_init": None,
        "agent.net.clip_grad_val": None,
        "agent.net.normalize": False,
        "agent.net.optim_spec.lr": 1e-3,
        "agent.net.optim_spec.eps": 1e-8,
        "meta.log_frequency": 10_000,
    }
    assert_resolves(slm_spec(5), theirs)
    ours = {"agent": {"algorithm": {"name": "PPO"}}, "env": {"name": "CartPole-v1", "max_frame": 1000}}
    assert read_spec(ours).data == ours | {"name": "spec"}


@pytest.mark.parametrize(
    ("name", "changes", "path", "in_4", "in_5"),
    [
        ("PPO", {}, "agent.net.gpu", False, "auto"),
        ("DQN", {}, "agent.algorithm.training_start_step", 8, 8),
        ("DQN", {}, "agent.net.loss_spec.name", "MSELoss", "MSELoss"),
        ("DQN", {}, "agent.net.update_frequency", 1, 1),
        (
            "DQN",
            {"agent.net.update_type": "polyak", "agent.net.update_frequency": 31.5},
            "agent.net.update_frequency",
            32,
            1,
        ),
        (
            "DQN",
            {"agent.memory.name": "PrioritizedReplay", "agent.memory.epsilon": 0},
            "agent.memory.epsilon",
            1e-6,
            1e-6,
        ),
        ("SoftActorCritic", {}, "agent.algorithm.training_start_step", 8, 1000),
        ("SoftActorCritic", {}, "agent.algorithm.training_iter", 3, 3),
        ("SoftActorCritic", {}, "agent.algorithm.log_alpha_max", 20, 2),
        ("CrossQ", {}, "agent.algorithm.policy_delay", 1, 1),
        ("CrossQ", {}, "agent.critic_net.batch_renorm", False, False),
        ("CrossQ", {}, "agent.critic_net.optim_spec.betas", [0.9, 0.999], [0.9, 0.999]),
        ("ActorCritic", {}, "agent.algorithm.normalize_advantages", False, True),
        ("ActorCritic", {"agent.algorithm.lam": 0.9}, "agent.algorithm.normalize_advantages", True, True),
        ("Reinforce", {}, "agent.algorithm.normalize_advantages", False, True),
        ("Reinforce", {}, "agent.algorithm.center_return", False, False),
        ("SIL", {}, "agent.memory.sil_replay_name", "Replay", "Replay"),
        ("SARSA", {"agent.net.optim_spec.name": "GlobalRMSprop"}, "agent.net.optim_spec.lr", 0.01, 0.01),
        ("PPO", {"agent.net": {"type": "ConvNet"}}, "agent.net.batch_norm", True, True),
        ("PPO", {"agent.net": {"type": "ConvNet"}}, "env.image_downsize", [84, 84], None),
        ("PPO", {"env.name": "ALE/Pong-v5"}, "env.frame_op_len", None, 4),
        ("PPO", {"env.name": "ALE/Pong-v5"}, "env.clip_reward", None, 1),
        ("PPO", {"env.name": "ALE/Pong-v5"}, "env.terminal_on_life_loss", True, False),
    ],
)
def test_each_version_has_its_own_defaults(name, changes, path, in_4, in_5):
    assert_resolves(slm_spec(4, name, changes), {path: in_4})
    assert_resolves(slm_spec(5, name, changes), {path: in_5})


@pytest.mark.parametrize(
    ("distribution", "policy", "amount"), [("Argmax", "epsilon_greedy", 0), ("Categorical", "boltzmann", 1)]
)
def test_the_default_policy_of_q_learning_samples_its_distribution(distribution, policy, amount):
    config = load(slm_spec(5, "DQN", {"agent.algorithm.action_pdtype": distribution})).agent.algorithm
    assert (config.action_policy, config.explore_var_spec.at(0)) == (policy, amount)


def test_old_names_are_replaced_and_retired_ids_announced(caplog):
    changes = {
        "env.name": "LunarLander-v2",
        "env.normalize_state": True,
        "env.continuous": True,
        "meta.num_gpus": 0.5,
        "agent.net.actor_optim_spec": {"name": "Lookahead", "optimizer": "GlobalAdam"},
    }
    expected = {
        "env.name": "LunarLander-v3",
        "env.normalize_obs": True,
        "env.kwargs.continuous": True,
        "meta.search_resources.gpu": 0.5,
        "agent.net.actor_optim_spec.name": "Adam",
    }
    assert_resolves(slm_spec(4, changes=changes), expected)
    assert caplog.messages == ["spec: LunarLander-v2 is retired; using its successor, LunarLander-v3."]


@pytest.mark.parametrize(("same", "critic_layers", "activation"), [(False, [8], "ReLU"), (True, [4], "SELU")])
def test_keys_of_one_role(same, critic_layers, activation):
    roles = {"actor_hid_layers": [4], "critic_hid_layers_activation": "relu", "use_same_optim": same}
    agent = load(slm_spec(5, changes={f"agent.net.{key}": value for key, value in roles.items()})).agent
    assert (agent.actor.hid_layers, agent.actor.hid_layers_activation) == ([4], "SELU")
    assert (agent.critic.hid_layers, agent.critic.hid_layers_activation) == (critic_layers, activation)


def test_an_arc_file_is_read_into_the_spec(tmp_path):
    (tmp_path / "arc.json").write_text(json.dumps(ARC))
    spec = slm_spec(5, changes={"agent.net": {"type": "TorchArcNet", "arc_file": str(tmp_path / "arc.json")}})
    assert load(spec).agent.net.arc == ARC


@EACH_VERSION
def test_keys_without_effect_share_one_warning(version, caplog):
    dead = ["agent.algorithm.clip_val_loss", "agent.algorithm.training_frequency", "agent.net.seq_len", "meta.search"]
    spec = slm_spec(version, changes=dict.fromkeys(dead, 1) | {"env.name": "${env}"})
    variants = read_specs(spec | {"spec_params": {"env": ["CartPole-v1", "Acrobot-v1"]}})
    assert [validate(Spec, raw.data, "").env.name for raw in variants] == ["CartPole-v1", "Acrobot-v1"]
    assert caplog.messages == [f"spec: These keys have no effect, and are ignored: {', '.join(dead)}."]


def test_a_spec_that_slm_lab_saved_loses_its_bookkeeping(caplog):
    saved = {"trial": -1, "session": -1, "experiment_ts": "2020_01_01_000000", "random_seed": 7, "git_sha": "695e0514"}
    changes = {f"meta.{key}": value for key, value in saved.items()} | {"name": "old", "agent.net.cuda_id": 0}
    assert load(slm_spec(4, changes=changes)) == load(slm_spec(4, changes={"name": "old"}))
    assert not caplog.records


def test_keys_that_slm_lab_overwrites_or_has_outgrown_are_dropped_with_a_warning(caplog):
    assert load(slm_spec(4, changes={"meta.resume": False, "env.max_episode": 100})) == load(slm_spec(4))
    assert "ignored: env.max_episode, meta.resume." in caplog.text


def test_a_repeated_key_has_its_last_value_and_concerns_only_its_own_spec(tmp_path, caplog):
    clean, ours = json.dumps(slm_spec(5)), '{"agent": {"algorithm": {"name": "PPO"}}, "env": {}, "env": {}}'
    repeating = clean.replace('"gamma": 0.9', '"gamma": 0.9, "gamma": 0.5')
    path = tmp_path / "specs.json"
    path.write_text(f'{{"clean": {clean}, "repeating": {repeating}, "ours": {ours}}}')
    assert read_spec(path, "clean").data["agent"]["algorithm"]["gamma"] == 0.9
    assert "duplicate" not in caplog.text
    assert read_spec(path, "repeating").data["agent"]["algorithm"]["gamma"] == 0.5
    assert "repeating.agent.algorithm.gamma is a duplicate key" in caplog.text
    with pytest.raises(InputError, match=r"ours\.env: duplicate key"):
        read_spec(path, "ours")


@EACH_VERSION
def test_settings_act_as_edits_to_the_file(version):
    settings = ["env.max_frame=2e3", "agent.0.memory.batch_size=16", "meta.seed=1", "env.0.name=Pendulum-v0"]
    expected = {
        "env.max_frame": 2000,
        "agent.algorithm.training_start_step": 16,
        "meta.seed": 1,
        "env.name": "Pendulum-v1",
    }
    assert_resolves(slm_spec(version, "DQN"), expected, settings)


def test_searched_paths_and_values_are_upgraded_too():
    search = {
        "agent": [{"net": {"actor_hid_layers__choice": [[4]], "optim_spec": {"name__choice": ["GlobalAdam"]}}}],
        "env": [{"normalize_state__choice": [True], "gravity__choice": [1], "name__grid_search": ["Pendulum-v0"]}],
    }
    dimensions = parse_search(load(slm_spec(4) | {"search": search}).search)
    assert {dimension.path: dimension.arguments[0] for dimension in dimensions} == {
        "agent.net.hid_layers": [4],
        "agent.net.optim_spec.name": "Adam",
        "env.normalize_obs": True,
        "env.kwargs.gravity": 1,
        "env.name": "Pendulum-v1",
    }


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"env.name": "RoboschoolAnt-v1"}, "Roboschool environment, which is not in Gymnasium"),
        ({"agent.algorithm.name": "HydraDQN"}, "several environments"),
        ({"agent.net.type": "HydraMLPNet"}, "several environments"),
        ({"agent.algorithm.gama": 0.9}, "did you mean 'gamma'"),
        ({"env.max_framse": 1}, "did you mean 'max_frame'"),
        ({"agent.algorithm.name": "PPOO"}, "did you mean 'PPO'"),
    ],
)
def test_what_cannot_run_is_refused_with_its_cause(changes, cause):
    with pytest.raises(InputError, match=cause):
        load(slm_spec(5, changes=changes))


@pytest.mark.parametrize("block", ["agent", "env"])
def test_several_agents_or_environments_are_refused(block):
    spec = slm_spec(4)
    with pytest.raises(InputError, match=f"{block}: it lists 2, but several agents or environments"):
        load(spec | {block: spec[block] * 2})


@pytest.mark.parametrize("name", ["DQN", "PPOSIL", "CrossQ"])
def test_a_value_of_any_type_anywhere_gives_a_spec_or_a_message(name):
    spec = slm_spec(5, name, {"meta.rigorous_eval": 0, "agent.net.optim_spec.name": "Adam", "search.a__choice": [1]})
    paths = {path.rsplit(".", cut)[0] for path in flatten(spec) for cut in range(3)} | {"agent.critic_net"}
    refused = 0
    for path in sorted(paths):
        for value in (None, "text", -1.5, [[]], {"key": []}):
            try:
                load(spec, {path: value})
            except InputError:
                refused += 1
    assert refused > len(paths) * 2


@EACH_VERSION
def test_null_and_empty_values_mean_not_set(version):
    nulls = ["env.num_envs", "env.normalize_state", "meta.max_trial", "agent.algorithm.num_step_returns"]
    nulls += [f"agent.net.{key}" for key in ("update_type", "polyak_coef", "gpu", "batch_norm")]
    spec = slm_spec(version, "DQN", dict.fromkeys(nulls) | {"agent.net.lr_scheduler_spec": {}})
    assert_resolves(spec, {"env.num_envs": 1, "agent.net.update_type": "replace", "agent.net.gpu": False})


def test_a_constant_schedule_that_ends_at_zero_keeps_its_start():
    schedule = {"name": "no_decay", "start_val": 0.01, "end_val": 0.0}
    spec = load(slm_spec(4, changes={"agent.algorithm.entropy_coef_spec": schedule}))
    assert spec.agent.algorithm.entropy_coef(100) == 0.01


@pytest.mark.parametrize(("name", "key"), [("CrossQ", "batch_renorm"), ("VanillaDQN", "layer_norm")])
def test_a_convolutional_network_gains_no_normalisation_that_it_did_not_ask_for(name, key):
    agent = load(slm_spec(5, name, {"agent.net": {"type": "ConvNet"}})).agent
    assert getattr(agent.critic, key) is False
