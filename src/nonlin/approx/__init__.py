"""Elementary functions and random bits, as expressions over plain arithmetic."""
