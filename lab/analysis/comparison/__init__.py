"""Several experiments as methods on environments: their pooled scores, and a paper's figures and tables of them."""
