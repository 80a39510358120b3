"""Playing an environment at random, and saying what looks wrong with it."""
