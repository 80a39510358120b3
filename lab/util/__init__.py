"""Small helpers, one subject per module."""
