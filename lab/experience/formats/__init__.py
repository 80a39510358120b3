"""The file formats. Each reads into episodes and writes from them."""
