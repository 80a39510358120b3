"""What the page says: `overview` puts one experiment's sections in order, and `comparison` those of several."""
