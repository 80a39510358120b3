"""Run folders of .data files and JPEGs, and the HDF5 files that are made from them."""
