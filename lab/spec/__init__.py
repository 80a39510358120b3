"""The syntax of specs: reading, overrides, search spaces and the upgrade of SLM Lab's files."""
