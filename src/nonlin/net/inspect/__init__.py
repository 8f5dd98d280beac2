"""Shows what happens inside a network."""
