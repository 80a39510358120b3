import logging

import pytest

import lab
from lab.experiment.search.run import check_search
from lab.experiment.search.space import Space, trial_spec
from lab.util.errors import InputError
from tests.experiment.support import cli, spec_file, tiny


def spec(search, values=None):
    return lab.load_spec(tiny(values) | {"search": search})


def test_grids_multiply_with_max_trial_and_keep_duplicates():
    search = {"agent": {"algorithm": {"gamma__grid_search": [0.5, 0.5, 0.9], "lam__grid_search": [0.1, 0.2]}}}
    space = Space(spec(search | {"agent.net.optim_spec.lr__uniform": [0.1, 0.2]}, {"meta.max_trial": 2}))
    points = [(each["agent.algorithm.gamma"], each["agent.algorithm.lam"]) for each in map(space.grid_point, range(12))]
    assert space.trials == 12
    assert points == 2 * [(0.5, 0.1), (0.5, 0.2), (0.5, 0.1), (0.5, 0.2), (0.9, 0.1), (0.9, 0.2)]


def test_the_grid_sampler_lists_choices_and_whole_numbers():
    search = {"env.num_envs__randint": [1, 3], "env.max_t__qrandint": [10, 30, 10], "env.normalize_obs__choice": [True]}
    space = Space(spec(search, {"meta.search_sampler": "grid"}))
    points = {(each["env.num_envs"], each["env.max_t"]) for each in map(space.grid_point, range(space.trials))}
    assert points == {(num_envs, limit) for num_envs in (1, 2) for limit in (10, 20, 30)}
    assert (space.trials, space.is_sampled) == (6, False)


@pytest.mark.parametrize(
    ("search", "values", "words"),
    [
        ({"agent.algorithm.gama__uniform": [0, 1]}, {}, "gama.*gamma"),
        ({"agent.algorithm.gamma__uniform": [0.5, 1.5]}, {}, "gamma__uniform.*less than or equal to 1"),
        ({"agent.algorithm.gamma__normal": [0.95, 0.02]}, {}, "gamma__normal.*1.01"),
        ({"agent.algorithm.gamma__choice": [0.5, "high"]}, {}, "high"),
        ({"env.num_envs__loguniform": [1, 8]}, {}, "whole number"),
        ({"env.num_envs__randint": [0, 8]}, {}, "greater than 0"),
        ({"meta.max_trial__choice": [1, 2]}, {}, "whole search"),
        ({"env.max_tt__choice": [1], "env.num_envs__choice": [0]}, {}, "2 errors"),
        ({}, {}, "nothing to search"),
        ({"agent.algorithm.gamma__uniform": [0, 1]}, {"meta.search_sampler": "grid"}, "grid_search"),
        ({"env.max_t__randint": [1, 1e30]}, {"meta.search_sampler": "grid"}, "too many"),
        ({"env.max_t__grid_search": [1, 2]}, {"meta.max_trial": 60_000}, "120,000 trials"),
        ({"env.max_t__choice": [1]}, {"meta.search_objective.metric": "strenght"}, "strength"),
        ({"env.max_t__choice": [1]}, {"meta.search_objective.metric": "strength", "meta.search_scheduler": {}}, "ends"),
    ],
)
def test_a_search_that_cannot_run_is_refused_or_else_warned_of(search, values, words, caplog):
    with pytest.raises(InputError, match=words):
        check_search(spec(search, values), strict=True)
    with caplog.at_level(logging.WARNING):
        check_search(spec(search, values), strict=False)
    assert "not searched" in caplog.text


def test_values_that_are_valid_only_together_pass():
    search = {"agent.net.optim_spec.name__choice": ["RMSprop"], "agent.net.optim_spec.alpha__uniform": [0.9, 0.99]}
    check_search(spec(search), strict=True)
    with pytest.raises(InputError, match="alpha"):
        check_search(spec({"agent.net.optim_spec.alpha__uniform": [0.9, 0.99]}), strict=True)


def test_a_searched_algorithm_brings_its_own_defaults():
    def agent(name):
        return {"algorithm": {"name": name, "gamma": 0.5}, "net": {"hid_layers": [8]}}

    searched = spec({"agent.algorithm.name__grid_search": ["PPO", "DQN"]}, {"agent": agent("PPO")})
    check_search(searched, strict=True)
    assert trial_spec(searched, {"agent.algorithm.name": "DQN"}).agent == spec({}, {"agent": agent("DQN")}).agent


@pytest.mark.parametrize("mode", ["check", "search"])
def test_a_bad_block_stops_the_command_before_any_folder_is_made(tmp_path, mode):
    path = spec_file(tmp_path, {"search": {"agent.algorithm.gama__uniform": [0, 1]}})
    ran = cli(path, mode, "--data-dir", tmp_path / "data")
    assert ran.status == 2 and "gamma" in ran.err
    assert not (tmp_path / "data").exists()
