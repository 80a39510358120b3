"""The dataset commands: info, validate, convert and split."""

import contextlib
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from lab import experience
from lab.cli.dataset_arguments import COLUMNS, build_parser
from lab.cli.output import FAILED, Output, logging_to_terminal, printable, respond
from lab.util.formatting import format_count


def main(argv: Sequence[str]) -> int:
    """Run the words after `dataset`, and return the exit status."""
    return respond(lambda: _carry_out(build_parser().parse_args(argv)), "--json" in argv, sys.stdout)


@logging_to_terminal("INFO")
def _carry_out(arguments: Namespace) -> Output:
    return {"info": _info, "validate": _validate, "convert": _write, "split": _write}[arguments.command](arguments)


@contextlib.contextmanager
def _progress(description: str, dataset: "experience.Dataset | None" = None) -> Iterator[Callable[[Any], None] | None]:
    """A bar on a terminal. It has an end if the episodes can be counted without reading them."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    total = len(dataset) if dataset is not None and all(map(dataset.is_indexed, dataset.sources)) else None
    columns = description, progress.BarColumn(), progress.MofNCompleteColumn(), "episodes", progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=total)
        yield lambda _: bar.advance(task)


def _read_options(arguments: Namespace) -> dict[str, Any]:
    names = ("name_filter", "salvage", "convention", "max_episode_steps", "max_record_bytes", "max_episode_bytes")
    given = {name: value for name in names if (value := getattr(arguments, name, None)) is not None}
    columns = {role: names for role in COLUMNS if (names := getattr(arguments, role))}
    tables = {"columns": columns, "categories": dict(arguments.categories), "decimal": arguments.decimal}
    return given | tables | {"shapes": dict(arguments.shape)}


def _info(arguments: Namespace) -> Output:
    dataset = experience.load(arguments.source, **_read_options(arguments))
    with _progress("Reading", dataset) as on_episode:
        summary = experience.summarise(dataset, on_episode, plot=arguments.plot, force=arguments.force)
    rows = {"format": summary["format"], "files": len(summary["files"])}
    rows |= {name: summary[name] for name in ("records", "episodes", "steps") if summary.get(name) is not None}
    rows |= {
        path.replace("observation", "record", "record" in summary): field
        for path, field in dataset.schema.fields.items()
    }
    rows |= {f"{role} columns": ", ".join(names) for role, names in summary.get("columns", {}).items()}
    for name, labels in summary.get("categories", {}).items():
        rows[f"codes of {name}"] = ", ".join(f"{label} = {code}" for code, label in enumerate(labels))
    if lengths := summary["episode_lengths"]:
        rows["lengths"] = f"mean {sum(lengths) / len(lengths):.6g}, min {min(lengths)}, max {max(lengths)}"
        statistics = summary["return_statistics"] or {}
        rows["returns"] = ", ".join(f"{name} {value:.6g}" for name, value in statistics.items()) or "not stored"
        rows["endings"] = _endings(summary)
    if arguments.salvage:
        rows["lost episodes"] = summary["lost_episodes"]
    if arguments.plot:
        rows["plot"] = summary["plot"]
    width = max(map(len, rows))
    return Output(summary, "\n".join(f"{name:<{width}}  {value}" for name, value in rows.items()))


def _endings(summary: dict[str, Any]) -> str:
    if summary["terminated"] is None:
        return "not stored"
    kinds = Counter(
        "terminated" if terminated else "truncated" if truncated else "unknown" if terminated is None else "unfinished"
        for terminated, truncated in zip(summary["terminated"], summary["truncated"], strict=True)
    )
    kinds.update(outcome.lower() for outcome in summary["outcomes"] if outcome in ("Success", "Failure"))
    return ", ".join(f"{count} {kind}" for kind, count in kinds.items())


def _validate(arguments: Namespace) -> Output:
    from lab.experience.inspection import describe_faults

    with _progress("Checking") as on_episode:
        result = experience.validate(arguments.source, on_episode=on_episode, **_read_options(arguments))
    for note in result.notes:
        print(printable(f"warning: {note}"), file=sys.stderr)
    counts = {"files": result.files, "episodes": result.episodes, "steps": result.steps}
    data = {"valid": not result.faults, **counts, **describe_faults(result.faults), "warnings": result.notes}
    verdict = f"{format_count(len(result.faults), 'fault')} in {format_count(result.files, 'file')}"
    sound = f"sound: {format_count(result.episodes, 'episode')}, {format_count(result.steps, 'step')}"
    return Output(data, "\n".join([*map(str, result.faults), f"{verdict}; {sound}"]), FAILED if result.faults else 0)


def _write(arguments: Namespace) -> Output:
    from lab.experience.inspection import describe_faults

    dataset = experience.load(arguments.source, **_read_options(arguments))
    options: dict[str, Any] = {
        name: True for name in ("jpeg", "gzip", "transitions", "force") if getattr(arguments, name)
    }
    if arguments.to_convention:
        options["convention"] = arguments.to_convention
    if arguments.command == "split":
        options |= {"fraction": arguments.fraction, "seed": arguments.seed}
    write = experience.split if arguments.command == "split" else experience.save
    with _progress("Writing", dataset) as on_episode:
        saved = write(dataset, arguments.destination, arguments.to, on_episode=on_episode, **options)
    data: dict[str, Any] = asdict(saved) | {"warnings": dataset.notes} | describe_faults(dataset.faults)
    parts = "".join(f", {count} for {part}" for part, count in saved.parts.items())
    episodes, steps = format_count(saved.episodes, "episode"), format_count(saved.steps, "step")
    lines = [f"Wrote {episodes} ({steps}{parts}) to {saved.path}"]
    if dataset.faults:
        lines.append(f"Skipped {format_count(data['lost_episodes'], 'damaged episode')}")
    for loss, count in saved.losses.items():
        print(printable(f"warning: in {format_count(count, 'episode')}, {loss}"), file=sys.stderr)
    return Output(data, "\n".join(lines))
