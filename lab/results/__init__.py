"""The one reader and writer of a run's folder: its file names, saved specs, results and tables, and finding runs."""
