"""Valid specs drawn at random, and what must hold for each. `scripts/draw_specs.py` makes long draws."""

import json
import random
from typing import NamedTuple

import numpy as np
import onnxruntime
from gymnasium import spaces

import lab
from lab.agent.algorithms import NAMES, OFFLINE_NAMES, algorithm_class
from lab.util.dicts import flatten
from tests.experiment.support import outcome
from tests.stored.worlds import ACTIONS, OBSERVATIONS, draw

FALLING = {"name": "linear_decay", "start_val": 0.3, "end_val": 0.1, "end_step": 60}
LAYERS = [{"LazyLinear": {"out_features": 6}}, "LazyBatchNorm1d", "ReLU", {"Dropout": {"p": 0.2}}]
OPTIMISERS = [
    {"name": "AdamW", "lr": 0.01},
    {"name": "Adam", "amsgrad": True, "weight_decay": 0.01},
    {"name": "RMSprop"},
    {"name": "SGD", "momentum": 0.9},
    *({"name": name} for name in ("NAdam", "Adagrad", "Adadelta", "Adamax", "Adafactor", "ASGD", "Rprop")),
    {"name": "Lookahead", "optimizer": "Adam", "k": 3},
    {"name": "Lookahead"},
]

# Each network's size, by its type.
NETS = {
    "MLPNet": {"hid_layers": [6, 5]},
    "DuelingMLPNet": {"hid_layers": [6]},
    "ConvNet": {"conv_hid_layers": [[3, 3, 2, 0, 1], [2, 2, 1, 0, 1]], "fc_hid_layers": [6]},
    "DuelingConvNet": {"conv_hid_layers": [[3, 3, 2, 0, 1]], "fc_hid_layers": [6]},
    "RecurrentNet": {"fc_hid_layers": [5], "rnn_hidden_size": 4},
    "TorchArcNet": {"arc": {"modules": {"body": {"Sequential": LAYERS}}}},
}
RECURRENT_CRITIC = {"type": "RecurrentNet", "seq_len": 2, **NETS["RecurrentNet"]}
# Set wherever the algorithm has the key, so that it learns several times in a hundred frames.
BRISK = {
    "agent.algorithm.time_horizon": [7, 12],
    "agent.algorithm.minibatch_size": [5, 8],
    "agent.algorithm.training_epoch": [1, 2],
    "agent.algorithm.training_frequency": [3, 7],
    "agent.algorithm.training_iter": [1, 2],
    "agent.algorithm.training_start_step": [0, 15, 40],
    "agent.memory.batch_size": [1, 5, 8],
    "agent.memory.max_size": [24, 500],
}
# Each is set now and then, where the spec has the key.
OPTIONS = {
    "agent.algorithm.gamma": [0.0, 0.9, 1.0],
    "agent.algorithm.lam": [0.0, 1.0],
    "agent.algorithm.num_step_returns": [3],
    "agent.algorithm.training_batch_iter": [2],
    "agent.algorithm.action_policy": ["boltzmann", "random"],
    "agent.algorithm.explore_var_spec": [0.2, FALLING],
    "agent.algorithm.entropy_coef_spec": [None, 0.01, FALLING],
    "agent.algorithm.clip_eps_spec": [FALLING],
    "agent.algorithm.clip_vloss": [True],
    "agent.algorithm.normalize_v_targets": [True],
    "agent.algorithm.symlog": [True],
    "agent.algorithm.spectral_norm": [True],
    "agent.algorithm.fixed_alpha": [0.2],
    "agent.algorithm.policy_delay": [1, 3],
    "agent.memory.use_cer": [True],
    "agent.memory.cross_entropy": [0.5],
    "agent.memory.sil_replay_name": ["Replay"],
    "agent.net.hid_layers_activation": ["Tanh", "ELU", "GELU", "PReLU", "RReLU", "Mish", "Softplus"],
    "agent.net.out_layer_activation": ["Tanh"],
    "agent.net.init_fn": [None, "xavier_uniform_"],
    "agent.net.log_std_init": [None, -1.0],
    "agent.net.shared": [True],
    "agent.net.layer_norm": [True],
    "agent.net.batch_norm": [True],
    "agent.net.batch_renorm": [True],
    "agent.net.cell_type": ["LSTM", "RNN"],
    "agent.net.rnn_num_layers": [2],
    "agent.net.bidirectional": [True],
    "agent.net.seq_len": [1, 3],
    "agent.net.img_pad": [1],
    "agent.net.clip_grad_val": [None, 0.1],
    "agent.net.loss_spec": [{"name": "HuberLoss", "delta": 0.5}, {"name": "L1Loss"}],
    "agent.net.optim_spec": OPTIMISERS,
    "agent.net.critic_optim_spec": OPTIMISERS,
    "agent.net.lr_scheduler_spec": [{"name": "LinearToZero", "frame": 200}, {"name": "StepLR", "step_size": 30}],
    "agent.net.update_type": ["replace", "polyak"],
    "agent.net.update_frequency": [10],
    "agent.critic_net": [{"hid_layers_activation": "SiLU"}, {"optim_spec": {"lr": 0.01}}, RECURRENT_CRITIC],
    "env.name": ["tests.stored.worlds:SavingLottery"],
    "env.num_envs": [2, 3],
    "env.max_t": [1, 5],
    "env.action_repeat": [2],
    "env.normalize_obs": [True],
    "env.clip_obs": [1.5],
    "env.normalize_reward": [True],
    "env.reward_scale": [0.5, "sign"],
    "env.frame_op_len": [2, 4],
    "dataset.normalize_obs": [False],
    "dataset.subsample": [2],
    "dataset.validation_split": [0.3],
    "meta.rigorous_eval": [1],
    "meta.checkpoint_seconds": [0.02],
}
SHARE_SET = 0.25


class Drawn(NamedTuple):
    """A spec as `--set` values. It stays valid without any of its `options`."""

    needed: dict
    options: dict
    budget_key: str
    budgets: tuple[int, int]  # the first, and the one that it is extended to

    def spec(self, **data):
        return lab.load_spec({"name": "drawn"}, settings=self.needed | self.options | data)


def draw_spec(seed, engine="torch"):
    rng = random.Random(seed)
    names = (*NAMES, *OFFLINE_NAMES)
    name = names[seed % len(names)]  # in turn, so that a short draw misses none
    kind = algorithm_class(name)
    sees = rng.choice(list(OBSERVATIONS))
    does = rng.choice([key for key, space in ACTIONS.items() if isinstance(space, kind.action_spaces)])
    pictures, dueling = sees in ("picture", "nested"), name.endswith(("DQN", "SARSA"))
    net = rng.choice([net for net in NETS if (pictures or "Conv" not in net) and (dueling or "Dueling" not in net)])
    budget_key = "dataset.max_step" if kind.offline else "env.max_frame"
    budgets = (rng.randint(1, 8), 12) if kind.offline else (rng.randint(1, 80), 96)
    needed = {
        "agent.algorithm.name": name,
        "agent.net": {"type": net, **NETS[net]},
        "env": {"name": "tests.stored.worlds:Lottery", "kwargs": {"sees": sees, "does": does}},
        "meta": {"seed": seed, "engine": engine, "final_eval_episodes": 2},
        **dict.fromkeys(("meta.log_frequency", "meta.eval_frequency"), budgets[1] // 3),
        **({"dataset.path": "episodes"} if kind.offline else {}),
        budget_key: budgets[1],
    }
    defaults = flatten(Drawn(needed, {}, budget_key, budgets).spec().to_dict())

    def known(choices):
        return {
            key: values for key, values in choices.items() if any(f"{at}.".startswith(f"{key}.") for at in defaults)
        }

    needed |= {key: rng.choice(values) for key, values in known(BRISK).items()}
    choices = known(OPTIONS) | _particular_options(defaults)
    options = {key: rng.choice(values) for key, values in choices.items() if rng.random() < SHARE_SET}
    return Drawn(needed, options, budget_key, budgets)


def _particular_options(defaults):
    """The options whose values depend on the rest of the spec."""
    options = {}
    if memory := defaults.get("agent.memory.name"):
        rollouts = ["OnPolicyReplay", "OnPolicyBatchReplay", "OnPolicyCrossEntropy"]
        options["agent.memory.name"] = rollouts if memory in rollouts else ["PrioritizedReplay"]
    if (normalised := defaults.get("agent.algorithm.normalize_advantages")) is not None:
        options["agent.algorithm.normalize_advantages"] = ["percentile", "none"] if normalised else [True]
    if defaults["env.kwargs.does"] in ("choice", "shifted"):
        options["env.kwargs.masked"] = [True]
    if defaults["env.kwargs.does"] == "box":
        if "agent.algorithm.gsde" in defaults:
            options["agent.algorithm.gsde"] = [{}, {"sample_freq": None}]
        elif "agent.algorithm.action_noise" in defaults:
            options["agent.algorithm.action_noise"] = ["pink", "ornstein_uhlenbeck"]
    if defaults["env.kwargs.sees"] == "picture":
        options |= {"env.grayscale": [True], "env.image_crop": [[1, 0, 0, 2]], "env.image_downsize": [[6, 7]]}
    if "dataset.path" not in defaults:
        options["record"] = [{}]
    if memory == "Replay":
        options["dataset.path"] = ["episodes"]  # which the replay starts with
    return options


def check(drawn, folder, export=True):
    """Assert all that must hold, working in an empty folder. Exporting takes most of the time."""
    data = {}
    if "dataset.path" in drawn.needed | drawn.options:
        env = drawn.spec().to_dict()["env"] | {"max_frame": 1}
        source = {"agent": {"algorithm": {"name": "Random"}}, "env": env, "meta": {"seed": 0}}
        data["dataset.path"] = str(folder / "episodes")
        lab.record("random", spec=source, episodes=5, out=data["dataset.path"])
    spec = drawn.spec(**data)
    check_resolving(spec)
    run = check_extending(spec, drawn, folder)
    if export and spec.agent.algorithm.name != "Random":  # which has no network
        check_export(run, spec)


def check_resolving(spec):
    resolved = lab.check(spec).to_dict()
    again = lab.check(json.loads(json.dumps(resolved))).to_dict()
    assert flatten(again) == flatten(resolved), "resolving again changes the spec"


def check_extending(spec, drawn, folder):
    def train(budget, **start):
        result = lab.train(**start, settings={drawn.budget_key: budget}, data_dir=folder, workers=1, trust=True)
        assert not result.failed, result.failed[0].error
        return result

    first, whole = drawn.budgets
    straight, extended = train(whole, spec=spec), train(whole, resume=train(first, spec=spec))
    assert outcome(extended.folder) == outcome(straight.folder), "the extended run is not the whole one"
    assert extended.sessions[0].exact_resume, "the resume is not called exact"
    return straight.folder


def check_export(run, spec):
    policy, rng = lab.load_policy(run, "latest", trust=True), np.random.default_rng(0)
    model = onnxruntime.InferenceSession(lab.export(run, checkpoint="latest", trust=True))
    window = max(getattr(net, "seq_len", 0) for net in (spec.agent.net, spec.agent.critic_net))
    window = window or spec.env.frame_op_len or 1
    for size in (1, 5):
        rows, wanted = [], []
        for _ in range(size):
            seen = [draw(policy.observation_space, rng) for _ in range(window)]
            mask = np.arange(3) != rng.integers(3) if spec.env.kwargs.get("masked") else None
            policy.reset()
            wanted.append([policy.act(observation, mask) for observation in seen][-1])
            inputs = _inputs(policy.observation_space, seen, "observation")
            rows.append(inputs if mask is None else inputs | {"action_mask": mask})
        (action,) = model.run(["action"], {name: np.stack([row[name] for row in rows]) for name in rows[0]})
        assert action.dtype == policy.action_space.dtype, "the ONNX file's actions have another type"
        np.testing.assert_allclose(action, wanted, atol=1e-4, err_msg="the ONNX file acts otherwise")


def _inputs(space, seen, name):
    """Name and stack the parts of some observations as the manual says."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {name: np.array(seen if len(seen) > 1 else seen[0], space.dtype)}
    keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
    parts = [_inputs(space[key], [each[key] for each in seen], f"{name}/{key}") for key in keys]
    return {path: array for part in parts for path, array in part.items()}
