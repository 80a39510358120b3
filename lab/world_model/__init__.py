"""World Models (Ha and Schmidhuber, 2018): a vision that compresses, a memory that predicts, a tiny controller."""
