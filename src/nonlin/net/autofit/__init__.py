"""From a table and the name of its target to a trained network, with no config."""
