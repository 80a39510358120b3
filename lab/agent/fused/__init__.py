"""The fused engine: the built-in algorithms' acting and updating, compiled, for dense networks on a CPU.

docs/performance.md says how it works. Numba is imported only once a spec is known to be covered.
"""

from lab.agent.fused.choice import choose_engine

__all__ = ["choose_engine"]
