"""An algorithm's attributes as a state, found without any code of the algorithm's own."""
