"""Returns, advantages and schedules: pure functions on arrays."""
