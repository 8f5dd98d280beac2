"""The expression graph, with tracing, derivatives, passes and programs."""
