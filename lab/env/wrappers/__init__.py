"""The wrappers that the `env` block asks for."""
