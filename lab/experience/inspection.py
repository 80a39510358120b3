"""Looking a dataset over: its summary, its faults, and a picture of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lab.experience.dataset import Dataset, open_source, read_items
from lab.experience.episode import Episode
from lab.experience.formats.discovery import find_sources
from lab.experience.formats.source import Fault, ReadOptions, Source
from lab.experience.schema import Field
from lab.experience.uris import Location
from lab.util.errors import InputError
from lab.util.files import atomic_path
from lab.util.trees import Tree, leaves, map_tree, take

SAMPLE_FRAMES = 6
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def summarise(
    dataset: Dataset,
    on_episode: Callable[[Episode], None] | None = None,
    *,
    plot: str | Path | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Read a dataset through and describe it in JSON's types. None means that the format cannot tell.

    `plot` names a file for a figure of it, which replaces an existing one only with `force`.
    """
    plot = Path(plot) if plot else None
    if plot and plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise InputError(f"--plot needs a name that ends in one of {', '.join(_PLOT_SUFFIXES)}, not {plot}")
    if plot and plot.exists() and not force:
        raise InputError(f"{plot} exists; choose another name, or replace it with --force")
    schema = dataset.schema
    summary: dict[str, Any] = {"format": dataset.format, "files": [source.name for source in dataset.sources]}
    if all(source.holds_episodes for source in dataset.sources):
        summary |= {"observation": _describe(schema.observation), "action": _describe(schema.action)}
        summary |= _summarise_episodes(dataset, on_episode)
    else:
        for source in dataset.sources:
            for fault in read_items(source):
                assert isinstance(fault, Fault)
                dataset.meet(fault)
        summary |= dict.fromkeys(["observation", "action", *_summarise_episodes(Dataset([]), None)])
        summary["record"] = _describe(schema.observation)
    if all(source.records is not None for source in dataset.sources):
        summary["records"] = sum(source.records or 0 for source in dataset.sources)
    if (legend := dataset.legend).observation:
        summary["columns"] = {"observation": list(legend.observation), "action": list(legend.action)}
        summary["categories"] = legend.categories
    summary |= {"warnings": dataset.notes} | (describe_faults(dataset.faults) if dataset.salvage else {})
    if plot:
        draw(dataset, summary, plot)
        summary["plot"] = str(plot)
    return summary


def describe_faults(faults: Sequence[Fault]) -> dict[str, Any]:
    return {
        "lost_episodes": sum(fault.lost_episodes for fault in faults),
        "faults": [{"file": fault.file, "record": fault.record, "message": fault.message} for fault in faults],
    }


def _summarise_episodes(dataset: Dataset, on_episode: Callable[[Episode], None] | None) -> dict[str, Any]:
    lengths: list[int] = []
    returns, terminated, truncated, outcomes = [], [], [], []
    ends = dict.fromkeys(["first_observation", "first_action", "last_action", "has_final_observation"])
    episode = None
    for episode in dataset:
        if not lengths:
            ends |= {"first_observation": _step(episode.observations, 0), "first_action": _step(episode.actions, 0)}
        lengths.append(len(episode))
        returns.append(episode.total_reward)
        terminated.append(episode.terminated)
        truncated.append(episode.truncated)
        outcomes.append(episode.outcome.capitalize() if episode.outcome else None if episode.unfinished else "Done")
        if on_episode:
            on_episode(episode)
    if episode is not None:
        ends |= {"last_action": _step(episode.actions, -1), "has_final_observation": episode.has_final_observation}
    # Run folders mark every ending, if only as Done; other formats that know none say so once.
    unmarked = lengths and all(flag is None for flag in terminated) and dataset.format not in ("runs", "hdf5")
    return {
        "episodes": len(lengths),
        "steps": sum(lengths),
        "episode_lengths": lengths,
        "episode_returns": None if None in returns else returns,
        "return_statistics": None if None in returns or not returns else _statistics(np.array(returns)),
        "terminated": None if unmarked else terminated,
        "truncated": None if unmarked else truncated,
        "outcomes": None if unmarked else outcomes,
        **ends,
    }


def _statistics(returns: np.ndarray) -> dict[str, float]:
    with np.errstate(invalid="ignore", over="ignore"):
        return {name: float(getattr(np, name)(returns)) for name in ("mean", "std", "min", "median", "max")}


def _describe(fields: Tree) -> Any:
    return map_tree(lambda field: {"shape": list(field.shape), "dtype": field.dtype}, fields)


def _step(columns: Tree, index: int) -> Any:
    return map_tree(lambda value: value.tolist(), take(columns, index))


@dataclass
class Validation:
    files: int = 0
    episodes: int = 0  # that are sound
    steps: int = 0
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def validate(
    location: Location | Sequence[Location],
    *,
    name_filter: str | None = None,
    on_episode: Callable[[Episode], None] | None = None,
    **options: Any,
) -> Validation:
    """Read every record and checksum, and collect all faults. The options are those of `load`."""
    result, reference = Validation(), None
    for source in find_sources(location, ReadOptions(**options), name_filter):
        result.files += 1
        if fault := open_source(source):
            result.faults.append(fault)
        elif source.schema:
            reference = reference or source
            result.faults += _disagreement(reference, source)
            _check_source(source, result, on_episode)
    return result


def _disagreement(reference: Source, source: Source) -> list[Fault]:
    assert reference.schema and source.schema
    try:
        reference.schema.check_same(reference.name, source.schema, source.name)
    except InputError as error:
        return [Fault(source.name, None, str(error), lost_episodes=0)]
    return []


def _check_source(source: Source, result: Validation, on_episode: Callable[[Episode], None] | None) -> None:
    for item in read_items(source):
        if isinstance(item, Fault):
            result.faults.append(item)
            continue
        result.episodes, result.steps = result.episodes + 1, result.steps + len(item)
        columns = leaves({"observation": item.observations, "action": item.actions, "reward": item.rewards})
        for path, column in columns.items():
            if column is not None and column.dtype.kind == "f" and not np.isfinite(column).all():
                source.note(f"{path} holds NaN or infinity")
        if on_episode:
            on_episode(item)
    result.notes += [note for note in source.notes if note not in result.notes]


def draw(dataset: Dataset, summary: dict[str, Any], path: Path) -> None:
    """Save a picture of the returns (or lengths) and of the first episode: some of its frames, or its numbers."""
    from matplotlib.figure import Figure

    if (episode := next(iter(dataset), None)) is None:
        raise dataset.emptiness()
    figure = Figure(figsize=(10, 6), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False)[:, 0]
    label = "return" if summary["episode_returns"] else "length"
    values = np.array(summary["episode_returns"] or summary["episode_lengths"], dtype=float)
    in_order, histogram = top.subplots(1, 2)
    in_order.plot(values, ".")
    in_order.set(xlabel="episode", ylabel=label)
    histogram.hist(values[np.isfinite(values)], bins=30)
    histogram.set(xlabel=label, ylabel="episodes")
    _draw_episode(bottom, list(leaves(episode.observations).values()))
    with atomic_path(path) as temporary:
        figure.savefig(temporary)


def _draw_episode(figure: Any, columns: list[np.ndarray]) -> None:
    if (frames := next((column for column in columns if Field.of(column).is_picture), None)) is None:
        axes = figure.subplots()
        for column in (column for column in columns[:8] if column.dtype.kind in "biuf"):
            axes.plot(column.reshape(len(column), -1)[:, :8])
        axes.set(xlabel="step of the first episode", ylabel="observation")
        return
    frames = np.moveaxis(frames, 1, -1) if Field.of(frames).channel_axis == 0 else frames
    frames = frames[..., -1] if frames.shape[3:] not in ((), (3,)) else frames
    steps = np.unique(np.linspace(0, len(frames) - 1, SAMPLE_FRAMES).round().astype(int))
    for axes, step in zip(figure.subplots(1, len(steps), squeeze=False)[0], steps, strict=True):
        axes.imshow(frames[step] if frames.dtype == np.uint8 else frames[step].astype(float).clip(0, 1), cmap="gray")
        axes.set(title=f"step {step}", xticks=[], yticks=[])
