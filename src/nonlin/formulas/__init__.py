"""The catalogue, one declaration each, and other libraries' names."""
