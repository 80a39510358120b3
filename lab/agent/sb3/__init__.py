"""Reading the models that Stable-Baselines3 saves, without it, and without running anything that they hold."""
