"""Searches whose right answers are known, and ways to read what they leave."""

import json
import time
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

from lab.spec.overrides import with_values
from tests.experiment.support import tiny
from tests.toy_envs import Counter

PAY = "env.kwargs.pay"


class Pays(Counter):
    """One step, worth `pay` and some seeded noise.

    Once `gate` exists, the environment that pays `gated_pay` crawls, which gives a test time to kill it.
    """

    def __init__(self, pay=0.0, noise=0.0, other=None, gate=None, gated_pay=None):
        super().__init__(limit=1)
        self.pay, self.noise, self.gate = float(pay), noise, Path(gate) if gate and pay == gated_pay else None

    def step(self, action):
        if self.gate and self.gate.exists():
            time.sleep(0.2)
        observation, _, terminated, truncated, _ = super().step(action)
        reward = self.pay + self.noise * self.np_random.normal()
        return observation, reward, terminated, truncated, {"cost": abs(self.pay - 2)}


def paying(search, values=None):
    """A spec whose trials score what their environment pays."""
    spec = {
        "name": "paying",
        "agent": {"algorithm": {"name": "Random"}},
        "env": {"name": f"{__name__}:Pays", "max_frame": 36},
        "meta": {"seed": 0, "log_frequency": 4, "final_eval_episodes": 2},
        "search": search,
    }
    return with_values(spec, values or {})


def learning(values=None):
    """A pruned TPE search of PPO, long enough for its last batch to be proposed from results."""
    search = {"agent.net.optim_spec.lr__loguniform": [1e-3, 1e-1], "agent.algorithm.gamma__normal": [0.9, 0.02]}
    settings = {"env.max_frame": 128, "meta.max_trial": 14, "meta.search_batch": 4}
    settings |= {"meta.search_scheduler": {"grace_period": 64, "reduction_factor": 2}}
    settings |= {"meta.search_confirmation": {"trials": 2, "sessions": 1}}
    return tiny(settings | (values or {})) | {"search": search}


def only(folder, pattern):
    (path,) = Path(folder).glob(pattern)
    return path


def search_record(folder):
    return json.loads(only(folder, "info/*_search.json").read_text())


def column(folder, key):
    return [trial[key] for trial in search_record(folder)["trials"]]


def findings(folder):
    """All that a seeded search must repeat exactly."""
    weights = {path.name: path.read_bytes() for path in Path(folder).rglob("*_latest.safetensors")}
    return only(folder, "*_experiment_df.csv").read_text(), search_record(folder), weights


def stored_study(folder):
    storage = JournalStorage(JournalFileBackend(str(only(folder, "info/*_study.log"))))
    return optuna.load_study(study_name=None, storage=storage)
