"""Vector environments, stepped in this process or in subprocesses."""
