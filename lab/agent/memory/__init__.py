"""What an agent remembers of its experience."""
