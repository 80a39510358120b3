"""The upgrade of RL Zoo's hyperparameter files to the lab's specs.

Nothing else knows Stable-Baselines3's names or its defaults. A key that is not understood here is refused by name.
"""
