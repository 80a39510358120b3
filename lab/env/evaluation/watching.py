"""Showing a policy's episodes, in a window or as a video."""

from contextlib import closing
from pathlib import Path
from typing import Any

from lab.env.actors import Actor
from lab.env.config import EnvConfig
from lab.env.evaluation.episodes import run_episodes
from lab.env.rendering.video import VideoFile, frame_rate
from lab.env.wrappers.frames import has_display
from lab.util.files import atomic_path


def enjoy(
    config: EnvConfig, actor: Actor, episodes: int, seed: int, video: Path
) -> tuple[list[dict[str, Any]], Path | None]:
    """Play episodes in a window, or into `video` where there is no display. Returns their rows and the video."""
    if has_display():
        return run_episodes(config, actor, episodes, seed, window=True), None
    return record_video(config, actor, episodes, seed, video), video


def record_video(config: EnvConfig, actor: Actor, episodes: int, seed: int, path: Path) -> list[dict[str, Any]]:
    """Write the episodes one after another to an mp4 file, T + 1 pictures for T steps, and return their rows."""
    rate = frame_rate(config)  # fails, saying why, before any file is made
    with atomic_path(path) as temporary, closing(VideoFile(temporary, rate)) as video:
        temporary.write_bytes(b"\0")  # OpenCV would not say why a disk refuses it
        rows = run_episodes(config, actor, episodes, seed, on_frame=lambda picture, _: video.add(picture))
        video.finish()
    return rows
