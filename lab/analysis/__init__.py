"""Metrics, statistics, graphs and reports of what sessions wrote; and their random baselines and trackers."""
