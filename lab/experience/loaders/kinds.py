"""The loaders. Each takes a dataset, or anything that `load` takes, and the options of `LoaderOptions`."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lab.experience.dataset import Dataset, load
from lab.experience.episode import Episode
from lab.experience.formats.discovery import find_sources
from lab.experience.formats.source import Fault, IndexedSource, ReadOptions, Source
from lab.experience.formats.tfagents.reader import TFAgentsSource
from lab.experience.formats.tfrecord.examples import PayloadReader
from lab.experience.loaders import streams, transforms
from lab.experience.loaders.base import Loader, LoaderOptions, Pass
from lab.experience.schema import Schema
from lab.experience.uris import Location
from lab.util.errors import DamagedFileError, InputError
from lab.util.trees import Tree, count_rows, leaves, map_tree, stack, take

Data = Dataset | Location | Sequence[Location]
_READ_AHEAD = 4  # episodes or blocks of each file being read


def steps(data: Data, **options: Any) -> Loader:
    """Every step, as a dict of observation, action, reward (if known), terminated and truncated."""
    return _sample_loader(data, _steps, LoaderOptions(**options))


def transitions(data: Data, **options: Any) -> Loader:
    """Steps with their next_observation. A last step that lacks one is left out, unless it is terminal."""
    return _sample_loader(data, _transitions, LoaderOptions(**options))


def windows(data: Data, length: int, stride: int = 1, **options: Any) -> Loader:
    """Runs of `length` steps within one episode, starting every `stride` steps. Time comes after the batch axis."""
    if min(length, stride) < 1:
        raise InputError(f"a window's length and stride must be at least 1, not {length} and {stride}")
    return _sample_loader(data, partial(_windows, length, stride), LoaderOptions(**options), leading_axes=2)


def episodes(data: Data, **options: Any) -> Loader:
    """Whole episodes, in order. With `img_pad`, all frames of an episode move together."""
    return _episode_loader(data, 1, LoaderOptions(**options))


def episode_pairs(data: Data, **options: Any) -> Loader:
    """Episodes 0 and 1, 2 and 3, ... as tuples that share one augmentation. An odd last one is left out."""
    return _episode_loader(data, 2, LoaderOptions(**options))


def records(data: Data, **options: Any) -> Loader:
    """TFRecord records as they are, blind to episodes: nested as their sidecar says, or as `decoder` makes them."""
    settings = LoaderOptions(**options)
    if settings.reward_shift or settings.action_clipping or settings.resize or settings.img_pad:
        raise InputError(
            "records are not interpreted, so reward_shift, action_clipping, resize and img_pad do not apply"
        )
    if settings.decoder:
        sources = data.sources if isinstance(data, Dataset) else find_sources(data, ReadOptions())
    else:
        sources = _dataset(data).sources
    for source in sources:
        if not (isinstance(source, TFAgentsSource) or (settings.decoder and source.format == "tfrecord")):
            raise InputError(f"{source.name} is not a TFRecord with a sidecar; one without needs a decoder")
        if not settings.decoder:
            _record_schema(sources[0]).check_same(sources[0].name, _record_schema(source), source.name)
    return Loader(partial(_read_samples, partial(_record_blocks, sources, settings), settings, 1), settings)


def _dataset(data: Data) -> Dataset:
    return data if isinstance(data, Dataset) else load(data)


def _record_schema(source: Any) -> Schema:
    return Schema(source.record_fields, {})


def _steps(episode: Episode) -> Tree:
    block = {"observation": take(episode.observations, slice(len(episode))), "action": episode.actions}
    if episode.rewards is not None:
        block["reward"] = episode.rewards.astype(np.float32, copy=False)
    return block | {"terminated": episode.terminations, "truncated": episode.truncations}


def _transitions(episode: Episode) -> Tree:
    block, length = _steps(episode), len(episode)
    if episode.has_final_observation:
        return block | {"next_observation": take(episode.observations, slice(1, None))}
    block["next_observation"] = take(episode.observations, np.arange(1, length + 1).clip(max=length - 1))
    return block if episode.terminated else take(block, slice(-1))


def _windows(length: int, stride: int, episode: Episode) -> Tree:
    """Views: overlapping windows take no memory until they are batched."""
    if len(episode) < length:
        return {}
    view = partial(np.lib.stride_tricks.sliding_window_view, window_shape=length, axis=0)
    return map_tree(lambda column: np.moveaxis(view(column)[::stride], -1, 1), _steps(episode))


def _sample_loader(data: Data, cut: Callable[[Episode], Tree], options: LoaderOptions, leading_axes: int = 1) -> Loader:
    blocks = partial(_sample_blocks, _dataset(data), cut, options)
    return Loader(partial(_read_samples, blocks, options, leading_axes), options)


def _sample_blocks(
    dataset: Dataset, cut: Callable[[Episode], Tree], options: LoaderOptions, part: Pass
) -> Iterator[Tree]:
    read = partial(_read_episodes, dataset, options, part)
    return (block for block in map(cut, _share(dataset.sources, read, options, part)) if count_rows(block))


def _read_samples(
    blocks_of: Callable[[Pass], Iterator[Tree]], options: LoaderOptions, leading_axes: int, parts: Iterator[Pass]
) -> Iterator[Tree]:
    def one_pass(part: Pass) -> Iterator[Tree]:
        blocks = blocks_of(part)
        if options.shuffle_buffer:
            blocks = streams.shuffle(blocks, options.shuffle_buffer, part.random("shuffle"))
        if not options.img_pad:
            return blocks
        augment = partial(_augment, options.img_pad, leading_axes, part.random("augment"))
        return map(augment, streams.rebatch(blocks, options.batch_size or 32))

    blocks = _repeat(one_pass, blocks_of, options, parts)
    if options.batch_size:
        return streams.rebatch(blocks, options.batch_size, options.drop_remainder)
    return (map_tree(np.array, take(block, row)) for block in blocks for row in range(count_rows(block)))


def _repeat(
    one_pass: Callable[[Pass], Iterator[Any]],
    probe: Callable[[Pass], Iterator[Any]],
    options: LoaderOptions,
    parts: Iterator[Pass],
) -> Iterator[Any]:
    """Chain the passes. In an endless loader, a worker whose share is empty reads all the data instead of spinning."""
    for part in parts:
        if options.endless and next(probe(part), None) is None:
            part = Pass(0, 1, part.seed + part.worker)
            if next(probe(part), None) is None:
                raise InputError("the dataset gives this loader nothing to yield, so it cannot be repeated")
        yield from one_pass(part)


def _augment(pad: int, leading_axes: int, random: np.random.Generator, block: Tree) -> Tree:
    offsets = random.integers(-pad, pad + 1, (count_rows(block), 2))
    pictures = {name: block[name] for name in ("observation", "next_observation") if name in block}
    return block | transforms.shift_pictures(pictures, offsets, leading_axes)


def _share(
    sources: Sequence[Source], read: Callable[[Source, slice], Iterable[Any]], options: LoaderOptions, part: Pass
) -> Iterator[Any]:
    """Workers take whole files if there are enough to go round; otherwise each takes a stride of every file."""
    if options.shuffle_buffer:
        sources = [sources[index] for index in part.random("files", shared=True).permutation(len(sources))]
    stride = slice(part.worker, None, part.workers)
    by_file = len(sources) >= 4 * part.workers
    reads = (read(source, slice(None) if by_file else stride) for source in (sources[stride] if by_file else sources))
    if options.parallel_reads > 1:
        return streams.chain_ahead(reads, options.parallel_reads, _READ_AHEAD)
    return itertools.chain.from_iterable(reads)


def _read_episodes(
    dataset: Dataset, options: LoaderOptions, part: Pass, source: Source, stride: slice
) -> Iterator[Episode]:
    if isinstance(source, IndexedSource) and dataset.is_indexed(source):
        order = part.random("episodes", shared=True).permutation(source.count) if options.shuffle_buffer else None
        indices = range(source.count)[stride] if order is None else order[stride].tolist()
        chosen = dataset.read_source(source, indices)
    else:
        chosen = itertools.islice(dataset.read_source(source), stride.start, None, stride.step)
    for episode in chosen:
        yield _transform(episode, options)


def _transform(episode: Episode, options: LoaderOptions) -> Episode:
    if options.decoder:
        episode = options.decoder(episode)
    if options.reward_shift:
        if episode.rewards is None:
            raise InputError("reward_shift needs rewards, and the dataset has none")
        episode = replace(episode, rewards=episode.rewards + options.reward_shift)
    if options.action_clipping:
        episode = replace(episode, actions=transforms.clip_actions(episode.actions, *options.action_clipping))
    if options.resize:
        episode = replace(episode, observations=transforms.resize_pictures(episode.observations, options.resize))
    return episode


def _episode_loader(data: Data, together: int, options: LoaderOptions) -> Loader:
    if options.shuffle_buffer:
        raise InputError("episodes come in order; shuffle_buffer is for steps, transitions, windows and records")
    return Loader(partial(_read_groups, _dataset(data), together, options), options)


def _read_groups(dataset: Dataset, together: int, options: LoaderOptions, parts: Iterator[Pass]) -> Iterator[Any]:
    """Workers take turns, as a DataLoader does when it collects from them, so the order survives."""

    def one_pass(part: Pass) -> Iterator[Any]:
        whole = replace(part, worker=0, workers=1)
        stream = _share(dataset.sources, partial(_read_episodes, dataset, options, whole), options, whole)
        random = part.random("augment")
        for group in itertools.islice(zip(*[stream] * together, strict=False), part.worker, None, part.workers):
            if options.img_pad:
                offset = random.integers(-options.img_pad, options.img_pad + 1, (1, 2))
                group = tuple(_shift_episode(episode, offset) for episode in group)
            yield group if together > 1 else group[0]

    items = _repeat(one_pass, one_pass, options, parts)
    if not (size := options.batch_size):
        return items
    batches = iter(lambda: list(itertools.islice(items, size)), [])
    return (batch for batch in batches if len(batch) == size or not options.drop_remainder)


def _shift_episode(episode: Episode, offset: np.ndarray) -> Episode:
    shifted = transforms.shift_pictures(take(episode.observations, np.newaxis), offset, leading_axes=2)
    return replace(episode, observations=take(shifted, 0))


def _record_blocks(sources: Sequence[Source], options: LoaderOptions, part: Pass) -> Iterator[Tree]:
    def read(source: Any, stride: slice) -> Iterator[Tree]:
        decoder, position = options.decoder, 0
        for block in PayloadReader(source.uri, {}, source.options.max_record_bytes) if decoder else source.blocks():
            if isinstance(block, Fault):
                raise DamagedFileError(str(block))
            block = stack([decoder(payload) for payload in block["payloads"]]) if decoder else block
            rows = slice((stride.start - position) % stride.step, None, stride.step) if stride.step else stride
            position += count_rows(block)
            if leaves(block) and count_rows(block := take(block, rows)):
                yield block

    return _share(sources, read, options, part)
