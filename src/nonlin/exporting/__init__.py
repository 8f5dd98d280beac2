"""Source files that run without Python."""
