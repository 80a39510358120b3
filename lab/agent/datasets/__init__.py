"""The `dataset` block, and its episodes in an algorithm's units."""
