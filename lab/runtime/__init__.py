"""What runs work and keeps its state: stages, checkpoints and executors."""
