"""Predictions on Dask collections. Dask is imported only when one arrives."""
