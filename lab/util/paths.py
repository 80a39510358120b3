"""Where results go: experiment folders, and the prepaths that start their files' names (see `lab.results.layout`)."""

import getpass
import itertools
import os
import tempfile
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Self

import regex

from lab.util.errors import InputError, LabError
from lab.util.timestamps import TIMESTAMP_PATTERN, timestamp

SPEC_SUFFIX = "_spec.json"
MAX_NAME_BYTES = 150  # File names may have 255, and ours add long suffixes.
_UNSAFE_IN_NAME = regex.compile(r'[/\\:*?"<>|\p{Cc}\p{Cs}]')
_SUBFOLDERS = ("info", "model", "graph", "log", "video")
EXPERIMENT_FOLDER = regex.compile(rf"(?P<name>.+)_(?P<timestamp>{TIMESTAMP_PATTERN})")
_UNIT = r"(?:_t(?P<trial>\d+)(?:_s(?P<session>\d+))?)?"
_SUFFIX = (
    r"(?:_(?:spec|best|latest|resume|result|search|episodes|ckpt|(?:session|trial|experiment)_(?:df|metrics|graph))"
    r"(?:[_.\-].*)?|\.(?:log|mp4))?"
)
_ANY_STEM = regex.compile(rf"(?P<name>.+?){_UNIT}{_SUFFIX}")


@dataclass(frozen=True)
class Prepath:
    """The common start of the file names of an experiment, a trial or a session."""

    folder: Path
    name: str
    trial: int | None = None
    session: int | None = None

    def __post_init__(self) -> None:
        check_name(self.name)
        if self.session is not None and self.trial is None:
            raise ValueError("a session belongs to a trial")

    def __str__(self) -> str:
        return str(self.folder / self.stem)

    @property
    def stem(self) -> str:
        """NAME, NAME_t0 or NAME_t0_s0."""
        trial = "" if self.trial is None else f"_t{self.trial}"
        session = "" if self.session is None else f"_s{self.session}"
        return self.name + trial + session

    def file(self, suffix: str, subfolder: str = "") -> Path:
        return self.folder / subfolder / (self.stem + suffix)

    def for_experiment(self) -> Self:
        return replace(self, trial=None, session=None)

    def for_trial(self, trial: int) -> Self:
        return replace(self, trial=trial, session=None)

    def for_session(self, session: int) -> Self:
        return replace(self, session=session)

    @classmethod
    def parse(cls, path: str | Path) -> Self:
        """Read back a prepath, the path of one of its files, or an experiment's folder."""
        path = Path(path)
        if path.is_dir() or (
            EXPERIMENT_FOLDER.fullmatch(path.name) and not EXPERIMENT_FOLDER.fullmatch(path.parent.name)
        ):
            if (name := experiment_name(path)) is None:
                raise InputError(f"{path} is not an experiment's folder: it holds no NAME_spec.json")
            return cls(path, name)
        in_subfolder = path.parent.name in _SUBFOLDERS and experiment_name(path.parent) is None
        folder = path.parent.parent if in_subfolder else path.parent
        # The folder's own name settles stems such as ppo_t1_t0, whose spec name looks like a trial's.
        name = experiment_name(folder)
        match = name and regex.fullmatch(rf"(?P<name>{regex.escape(name)}){_UNIT}(?:[_.].*)?", path.name)
        if not (match := match or _ANY_STEM.fullmatch(path.name)):
            raise InputError(f"{path} is not a prepath such as data/NAME_2024_01_31_235959/NAME_t0_s0")
        trial, session = (None if match[unit] is None else int(match[unit]) for unit in ("trial", "session"))
        return cls(folder, match["name"], trial, session)


def entries(folder: Path, pattern: str = "*") -> list[Path]:
    """What `folder.glob` finds, without the `._NAME` files that a Mac leaves beside others."""
    return [path for path in folder.glob(pattern) if not path.name.startswith("._")]


def experiment_name(folder: Path) -> str | None:
    """The spec name of the experiment in `folder`: from its saved specs, as it may be renamed, else from its name."""
    names = [file.name.removesuffix(SPEC_SUFFIX) for file in entries(folder, f"*{SPEC_SUFFIX}")]
    named = EXPERIMENT_FOLDER.fullmatch(folder.name)
    if named and (named["name"] in names or not names):
        return named["name"]
    # The experiment's name starts its trials' names. A search's best_spec.json starts nothing.
    names.sort(key=lambda name: (-sum(other.startswith(f"{name}_t") for other in names), name == "best", name))
    return next(iter(names), None)


def holds_run(folder: Path) -> bool:
    """An experiment has begun once its spec is saved."""
    return bool(entries(folder, f"*{SPEC_SUFFIX}"))


def check_name(name: str) -> str:
    """Refuse a spec name that could not be the start of a file's name, or could lead out of its folder."""
    if unsafe := _UNSAFE_IN_NAME.search(name):
        raise InputError(f"the name {name!r} becomes part of file names, so it cannot hold {unsafe[0]!r}")
    if not name.strip(". "):
        raise InputError(f"the name {name!r} becomes part of file names, so it needs more than dots and spaces")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(f"the name {name[:30]!r}... is longer than {MAX_NAME_BYTES} bytes")
    return name


def create_experiment_folder(data_dir: str | Path, name: str) -> Prepath:
    """Make DATA_DIR/NAME_TIMESTAMP. When another run has taken this second, the next free one is used."""
    check_name(name)
    now = datetime.now()
    folders = (Path(data_dir) / f"{name}_{timestamp(now + timedelta(seconds=late))}" for late in itertools.count())
    try:
        Path(data_dir).mkdir(parents=True, exist_ok=True)
        return Prepath(next(filter(_claim, folders)), name)
    except OSError as error:
        raise InputError(f"cannot make a folder in {data_dir} ({error.strerror}); choose another data folder") from None


def _claim(folder: Path) -> bool:
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def user_path(given: str | os.PathLike[str]) -> Path:
    """A path as typed: `~` is the home folder, unless it starts a name that is no user's."""
    return Path(os.path.expanduser(given))  # noqa: PTH111 (Path's own method raises for such a name)


def output_path(given: str | os.PathLike[str]) -> Path:
    """A path to write to, as typed. One that leads through a file is refused before any work is spent on it."""
    path = user_path(given)
    if blocking := next(filter(os.path.isfile, path.parents), None):
        raise InputError(f"{path} cannot be written: {blocking} is a file, not a folder")
    return path


def output_file(given: str | os.PathLike[str], example: str) -> Path:
    """An `output_path` that must not be a folder. The refusal offers `example` as a name inside it."""
    if (path := output_path(given)).is_dir():
        raise InputError(f"{path} is a folder; name a file, such as {path / example}")
    return path


def cache_folder() -> Path:
    """A writable folder of this user's, for what can be computed again: in the user's cache, else a temporary one."""
    home = user_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    for folder in (home / "rl-spec-lab", Path(tempfile.gettempdir()) / f"rl-spec-lab-{user}"):
        if folder.is_absolute() and _is_ours(folder):
            return folder
    raise LabError(f"neither {home} nor {tempfile.gettempdir()} is writable; set XDG_CACHE_HOME to a folder that is")


def _is_ours(folder: Path) -> bool:
    """Compiled code is loaded from the cache, so a folder that someone else owns will not do."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK) and (not hasattr(os, "getuid") or folder.stat().st_uid == os.getuid())
