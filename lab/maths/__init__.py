"""Returns, losses, running moments and schedules. Only `losses` imports torch."""
