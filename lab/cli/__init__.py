"""The command line: arguments, progress and summaries. Each command is one call of the Python API."""
