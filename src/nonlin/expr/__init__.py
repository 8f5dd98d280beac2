"""The expression graph: operations, tracing and derivatives."""
