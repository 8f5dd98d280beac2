"""Printers: an expression in, source text out."""
