"""`meta.snapshot_frequency`: policies kept along the way."""

from lab.experiment.session.policies import sound_policy_state
from lab.results import layout
from lab.results.finding import snapshot_frames
from lab.runtime.checkpoint import write_state
from lab.runtime.stage import Stage
from lab.util.paths import Prepath


def take_snapshot(prepath: Prepath, stage: Stage, frequency: int, since: int) -> None:
    """Keep the policy if the stage has reached a multiple of `frequency` since the position `since`.

    It is named after that multiple, which environments that step together may overshoot by less than `num_envs`.
    """
    frame = stage.position // frequency * frequency
    if frame > since and (policy := sound_policy_state(stage)) is not None:
        write_state(layout.policy(prepath, str(frame)), policy)


def drop_snapshots_after(prepath: Prepath, position: int) -> None:
    """A killed session may have got further than its checkpoint, and need not go the same way again."""
    for frame in snapshot_frames(prepath):
        if frame > position:
            layout.policy(prepath, str(frame)).unlink()
