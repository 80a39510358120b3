"""What runs work and keeps its state: stages, checkpoints, signals and executors."""
