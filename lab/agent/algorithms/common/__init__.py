"""What several algorithms are built from: kinds of exploration noise, minibatches, and shared base classes."""
