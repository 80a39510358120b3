"""Records a PyTorch step and replays it: on a CPU in compiled kernels, and on a GPU as a CUDA graph.

It knows nothing of reinforcement learning. docs/performance.md says how it works.
"""

from lab.engine.captured import Captured
from lab.engine.engine import Engine
