"""How ATen's operators are written in kernels. Importing a file here adds its rules."""

from lab.engine.tape.rules import activations, copies, indexing, losses, normalisation, optimisers, products, reductions
from lab.engine.tape.rules.registry import rule_for
