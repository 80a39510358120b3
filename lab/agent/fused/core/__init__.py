"""What every family of algorithms shares: networks and optimisers as compiled code, and the means to write it."""
