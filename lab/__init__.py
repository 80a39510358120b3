"""Spec-driven deep reinforcement learning."""
