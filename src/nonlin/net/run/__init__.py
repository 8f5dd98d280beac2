"""Runs layers over batches, on one device or on several."""
