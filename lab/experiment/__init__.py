"""Experiments, their trials and sessions, and the whole spec's schema."""
