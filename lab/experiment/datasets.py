"""A run's `dataset` block: settled when the run starts, and found again when it is opened."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from lab.agent.datasets.config import DatasetConfig
from lab.env.config import EnvConfig
from lab.experiment.schema import Spec
from lab.experiment.units import REWARD_KEYS, is_stock_env, searched_paths
from lab.experiment.warm_starts import with_own_source
from lab.results import layout
from lab.results.saved_spec import read_saved_spec
from lab.util.errors import LabError
from lab.util.paths import Prepath, user_path

log = logging.getLogger(__name__)

COPY = "given"  # names the dataset in a run's folder that holds what was given in memory


def with_settled_data(spec: Spec, from_slm_lab: bool) -> Spec:
    """Pin a new run's data, and scale its rewards if the spec leaves that open."""
    if spec.dataset is None:
        return spec
    dataset, is_open = spec.dataset, not from_slm_lab and _leaves_rewards_open(spec, spec.dataset)
    if is_open and (scale := _sources_scale(spec)):
        log.info("dataset.reward_scale is %g, as in the run that this one starts from", scale)
        dataset = dataset.model_copy(update={"reward_scale": scale})
    return _with_data(spec, dataset.pinned(codes_are_fixed=spec.env is not None, scales_rewards=is_open))


def with_kept_data(spec: Spec, experiment: Prepath) -> Spec:
    """Data in memory is copied into the run's folder, where workers and later commands can read it."""
    if spec.dataset is None or not spec.dataset.is_in_memory:
        return spec
    return _with_data(spec, spec.dataset.copied_to(layout.dataset(experiment, COPY)))


def with_data_found(wanted: Spec, before: Spec, experiment: Prepath) -> Spec:
    """Give a spec that goes on with a saved run the path that it means, and what the run settled at its start."""
    if (dataset := wanted.dataset) is None or (saved := before.dataset) is None:
        return wanted
    settled: dict[str, Any] = {"reward_scale": dataset.reward_scale or saved.reward_scale}
    if dataset.is_in_memory:
        dataset.model_copy(update={"fingerprint": saved.fingerprint}).open()  # which refuses other data
        dataset = dataset.reading_copy(saved.path)
    here = dataset.absolute()
    # A relative path that leads nowhere from here was meant from where the run began.
    settled["path"] = here.path if here == dataset or here.is_there() else saved.path
    settled["categories"] = (saved.categories or {}) | (dataset.categories or {}) or None
    return _with_data(wanted, following_the_run(dataset.model_copy(update=settled), experiment))


def following_the_run(dataset: DatasetConfig, experiment: Prepath) -> DatasetConfig:
    """A copy in the run's folder has moved wherever that has."""
    copy = layout.dataset(experiment, COPY).absolute()
    is_copy = [Path(path).parts[-2:] for path in dataset.paths] == [copy.parts[-2:]] and copy.is_dir()
    return dataset.model_copy(update={"path": str(copy)}) if is_copy else dataset


def _leaves_rewards_open(spec: Spec, dataset: DatasetConfig) -> bool:
    """A block with a fingerprint is a saved one, and runs again as it ran."""
    if not (spec.offline and spec.agent.bootstraps) or dataset.reward_scale or dataset.fingerprint:
        return False
    is_searched = searched_paths(spec) & {"dataset.reward_scale", *(f"env.{key}" for key in REWARD_KEYS)}
    return not (is_searched or (spec.env and _settles_rewards(spec.env)))


def _settles_rewards(env: EnvConfig) -> bool:
    with suppress(Exception):  # the dry run says what is wrong with an environment
        return any(getattr(env, key) is not None for key in REWARD_KEYS) or is_stock_env(env)
    return True


def _sources_scale(spec: Spec) -> float | None:
    """A warm start's critics go on in the units that they learnt in. The first release had no such key."""
    if spec.agent.warm_start is None:
        return None
    with suppress(LabError, OSError):  # a policy may come without its spec
        source = Prepath.parse(user_path(str(with_own_source(spec).agent.warm_start)))
        if (saved := read_saved_spec(source).data.get("dataset") or {}).get("max_step"):
            return saved.get("reward_scale", 1.0)
    return None


def _with_data(spec: Spec, dataset: DatasetConfig) -> Spec:
    return spec.model_copy(update={"dataset": dataset})
