import hashlib
import random

import numpy as np
import torch

from lab.util.seeding import (
    derive_seed,
    global_random_state,
    preserved_global_random,
    seed_everything,
    set_global_random_state,
)


def draws():
    return random.gauss(), np.random.normal(), torch.rand(1).item()  # noqa: NPY002


def test_derived_seeds_are_fixed_for_ever():
    assert derive_seed(0, np.int64(1), "env") == int(hashlib.sha256(b'[0, 1, "env"]').hexdigest()[:8], 16) // 2


def test_neighbouring_seeds_and_keys_do_not_collide():
    seeds = [derive_seed(seed, key) for seed in range(30) for key in (*range(30), "1")]
    assert len(set(seeds)) == len(seeds)


def test_global_generators_are_seeded_saved_and_preserved():
    with preserved_global_random():
        seed_everything(5)
        first, state, second = draws(), global_random_state(), draws()
        set_global_random_state(state)
        with preserved_global_random():
            seed_everything(5)
            assert draws() == first
        assert draws() == second


def test_the_generator_of_each_gpu_is_saved(monkeypatch):
    generators = [torch.tensor([1, 2], dtype=torch.uint8), torch.tensor([3, 4], dtype=torch.uint8)]

    def set_all(states):
        for generator, state in zip(generators, states, strict=False):
            generator.copy_(state)

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_rng_state_all", lambda: [each.clone() for each in generators])
    monkeypatch.setattr(torch.cuda, "set_rng_state_all", set_all)
    with preserved_global_random():
        generators[1] += 1
    assert generators[1].tolist() == [3, 4]
    set_global_random_state(global_random_state() | {"cuda": np.array([7, 8], np.uint8)})  # as first released
    assert [each.tolist() for each in generators] == [[7, 8], [3, 4]]
