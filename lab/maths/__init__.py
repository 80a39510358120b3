"""Returns, losses, running moments, statistics and schedules. Only `losses` imports torch."""
