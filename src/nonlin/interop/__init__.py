"""Adapters for other libraries' arrays, each loaded when such an array first arrives."""
