"""A search space: its grid, its sampled dimensions, and its validation against the spec that it varies."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

from lab.experiment.auto import is_auto
from lab.experiment.meta import Meta
from lab.experiment.schema import Spec
from lab.spec.overrides import with_values
from lab.spec.search_space import MAX_GRID_POINTS, Dimension, parse_search
from lab.spec.validation import fault_list, validate
from lab.util.dicts import is_under
from lab.util.errors import InputError

ALGORITHM = "agent.algorithm.name"
MAX_TRIALS = MAX_GRID_POINTS
NORMAL_REACH = 3  # standard deviations; unbounded, a normal would sooner or later leave any valid range
NORMAL_QUANTILES = (NormalDist().cdf(-NORMAL_REACH), NormalDist().cdf(NORMAL_REACH))
UNSEARCHABLE = ["name", "search", "meta.executor", "meta.max_trial", "meta.eval_seed", "eval_env"]
UNSEARCHABLE += [f"meta.{key}" for key in Meta.model_fields if key.startswith("search_")]


class Space:
    """Trial n takes grid point n modulo their number, so a larger `max_trial` leaves earlier trials as they are."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.dimensions = parse_search(spec.search)
        if not self.dimensions:
            raise InputError(
                f"{spec.name} has nothing to search: give it a block such as "
                "search: {agent.algorithm.gamma__uniform: [0.9, 0.999]}"
            )
        on_grid = [each for each in self.dimensions if each.kind == "grid_search" or spec.meta.search_sampler == "grid"]
        self._grid = {dimension.path: _all_values(dimension) for dimension in on_grid}
        self.is_sampled = len(on_grid) < len(self.dimensions)
        points = math.prod(map(len, self._grid.values()))
        self.trials = points * spec.meta.max_trial
        if self.trials > MAX_TRIALS:
            raise InputError(
                f"search: {points:,} grid points times a max_trial of {spec.meta.max_trial:,} make {self.trials:,} "
                f"trials, and a search may have at most {MAX_TRIALS:,}"
            )

    def grid_point(self, trial: int) -> dict[str, Any]:
        """Return the values that the grid fixes for this trial. The last path varies fastest."""
        point = {}
        for path, values in reversed(self._grid.items()):
            trial, index = divmod(trial, len(values))
            point[path] = values[index]
        return point

    def check(self) -> None:
        """Raise one InputError for all the paths that the schema lacks and all the values that it would refuse."""
        companions = {dimension.path: _probes(dimension)[0] for dimension in self.dimensions}
        faults = [
            f"search.{dimension.path}__{dimension.kind}: {fault}"
            for dimension in self.dimensions
            if (fault := self._fault(dimension, companions))
        ]
        if faults:
            raise fault_list(self._spec.name, faults)

    def _fault(self, dimension: Dimension, companions: dict[str, Any]) -> str | None:
        if is_under(dimension.path, UNSEARCHABLE):
            return "belongs to the whole search, and cannot differ between its trials"
        for value in _probes(dimension):
            alone = {dimension.path: value}
            # A value may be valid only beside the other searched ones, as are the keys of a block that is absent.
            if (refusal := self._refusal(alone)) and self._refusal(companions | alone):
                return refusal
        return None

    def _refusal(self, values: dict[str, Any]) -> str | None:
        try:
            trial_spec(self._spec, values)
        except InputError as error:
            return str(error).removeprefix(f"{self._spec.name}: ")
        return None


def trial_spec(spec: Spec, params: dict[str, Any]) -> Spec:
    """Return the spec with these values in place of its search block."""
    data = spec.model_copy(update={"search": None}).to_dict()
    if is_auto(params.get(ALGORITHM)):
        raise InputError("Auto also sets keys of `env`, which trials share; compare it with others as `variants`")
    if ALGORITHM in params:
        data["agent"] = spec.agent.without_defaults()
    trial = validate(Spec, with_values(data, params), spec.name)
    own, common = (each.dataset and (each.dataset.paths, each.dataset.loader_options) for each in (trial, spec))
    return trial if own == common else trial.with_values({"dataset.fingerprint": None}).with_pinned_data()


def whole_numbers(dimension: Dimension) -> range:
    """Return the values of a `randint`, which leaves out its upper end, or of a `qrandint`, which does not."""
    low, high, *step = dimension.arguments
    return range(low, high + 1, *step) if step else range(low, high)


def _all_values(dimension: Dimension) -> Sequence[Any]:
    if dimension.kind in ("grid_search", "choice"):
        return dimension.arguments
    key = f"search.{dimension.path}__{dimension.kind}"
    if dimension.kind not in ("randint", "qrandint"):
        raise InputError(f"{key}: the grid sampler cannot try every value of a range; list them with grid_search")
    values = whole_numbers(dimension)
    if values[MAX_TRIALS:]:
        raise InputError(f"{key}: has over {MAX_TRIALS:,} values, which is too many for a grid")
    return values


def _probes(dimension: Dimension) -> Sequence[Any]:
    """Return the values that stand for all of a dimension's: every choice, or a range's ends and a point within."""
    if dimension.kind in ("grid_search", "choice"):
        return dimension.arguments
    if dimension.kind in ("randint", "qrandint"):
        values = whole_numbers(dimension)
        return values[0], values[-1]
    low, high = dimension.arguments
    if dimension.kind == "normal":
        low, high = low - NORMAL_REACH * high, low + NORMAL_REACH * high
    within = low + (high - low) / math.pi  # never whole, so a key that counts something refuses it
    return low, math.nextafter(high, low) if dimension.kind == "uniform" else high, within
