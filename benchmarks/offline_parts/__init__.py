"""The parts of benchmarks/offline.py."""
