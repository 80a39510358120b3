"""Playing whole episodes with a fixed policy: for its score, in a window or into a video."""

from lab.env.evaluation.episodes import has_time_limit, run_episodes
from lab.env.evaluation.watching import enjoy, record_video
