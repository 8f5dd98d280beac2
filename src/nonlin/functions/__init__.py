"""The functions that users call. Each checks its options, and hands an operation to the engine."""
