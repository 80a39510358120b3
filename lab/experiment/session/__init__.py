"""What runs in a worker: one session, with its stages, tables, logs and policies."""
