"""The command line: arguments, progress and summaries. It does nothing that the Python API cannot."""
