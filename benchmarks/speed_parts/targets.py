"""What each workload must reach."""

from typing import NamedTuple


class Target(NamedTuple):
    """The lab must reach `times` the speed of `contender`, or else take no more than `floors` times the floor."""

    times: float
    contender: str
    workload: str | None = None  # the contender's, if it is another
    floors: float | None = None


# How many times SB3's speed, for each of the lab's engines.
SB3_TARGETS = {
    "lab": {
        "ppo_cartpole": 8,
        "ppo_pendulum": 12,
        "dqn_cartpole": 4.5,
        "sac_pendulum_64": 10,
        "sac_pendulum_256": 1.7,
        "ppo_hopper": 4,
        "ppo_pong": 1.4,
        "ppo_lstm_cartpole": 6,
        "qrdqn_64": 5,
        "tqc_64": 5,
    },
    "lab-torch": dict.fromkeys(["ppo_cartpole", "ppo_pendulum", "dqn_cartpole", "sac_pendulum_64"], 1.5),
}
TARGETS = {
    **dict.fromkeys(SB3_TARGETS["lab"], Target(0.9, "release")),
    # The release cannot run these.
    **{name: Target(SB3_TARGETS["lab"][name], "sb3") for name in ("ppo_lstm_cartpole", "qrdqn_64", "tqc_64")},
    "ppo_cartpole_batched": Target(2.5, "release"),
    "ppo_pendulum_changed": Target(0.85, "lab", "ppo_pendulum"),
    "sac_pendulum_64_changed": Target(0.85, "lab", "sac_pendulum_64"),
    "munchausen_cartpole": Target(0.7, "lab", "dqn_cartpole"),
    "rnd_pendulum": Target(0.5, "lab", "ppo_pendulum"),
    **dict.fromkeys(
        ["crossq_64", "discrete_sac_64", "sil_64", "sarsa_64", "bc_64", "cql_64", "iql_64", "td3_bc_64"],
        Target(4, "lab-torch", floors=1.5),
    ),
}
START_UP_WORKLOADS = ("ppo_cartpole", "sac_pendulum_64")
START_UP_LIMITS = {"release": 1, "sb3": 2}  # times their whole process
DRIFT_LIMIT = 1.1  # the end of a long run against its start, in time per frame and in memory


def usual_contenders(workload: str) -> list[str]:
    """Return those that its target names, and for a changed loss the release too."""
    rivals = [TARGETS[workload].contender] if workload in TARGETS else []
    return list(dict.fromkeys(["lab", *rivals, *(["release"] if workload.endswith("_changed") else [])]))
