"""Observations and actions as arrays: their leaves, masks and goals, and whether they fit their space."""

from lab.env.spaces.leaves import (
    LEAF_SPACES,
    NESTED_SPACES,
    Batched,
    Layout,
    batch_leaves,
    choice_counts,
    is_action_space,
    nest_leaves,
    space_leaves,
    subspaces,
    text_paths,
)
