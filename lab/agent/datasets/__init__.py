"""The `dataset` block, and its episodes in the learner's units."""
