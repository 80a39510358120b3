"""Minari datasets, in HDF5, Arrow or Parquet."""
