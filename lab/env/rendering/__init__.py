"""Showing an environment, in a window or as a video."""
