"""Runs any program on any array: checks, result shapes, dispatch and the call cache."""
