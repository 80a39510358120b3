"""The names of the files in an experiment's folder. `layout.table(session, "train")` is that table's path.

Parts below this layer name the files whose formats are their own: checkpoints, recordings and a world model's parts.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lab.util.paths import SPEC_SUFFIX, Prepath

INFO, MODEL, GRAPH, LOG = SUBFOLDERS = ("info", "model", "graph", "log")
CONFIRMATION = "confirmation"  # a search's reruns, laid out like an experiment of their own
WINNER = "best"  # stands for the spec's name in the file of a search's winner
POLICY_EXTENSION = ".safetensors"

# These lie directly under the folder, whatever its experiment is named.
REPORT, CODE_DIFF, LOCK = Path("report.html"), Path(INFO, "code.diff"), Path(INFO, ".lock")
WINNER_SPEC = Path(WINNER + SPEC_SUFFIX)
COMPARISON = "{}_comparison{}.html"  # beside the folders that it compares


class File(NamedTuple):
    """A kind of file. Called with a prepath, and a word for each {} in its suffix, it gives the path."""

    subfolder: str
    suffix: str

    def __call__(self, prepath: Prepath, *words: str) -> Path:
        return prepath.file(self.suffix.format(*words), self.subfolder)


spec = File("", SPEC_SUFFIX)
log = File(LOG, ".log")
graph = File(GRAPH, "_{}.png")

result = File(INFO, "_result.json")
table = File(INFO, "_session_df_{}.csv")  # train, eval or another stage
episodes = File(INFO, "_episodes.csv")
events = File(LOG, "")  # a folder for trackers' own files
tracker = File(INFO, "_tracker_{}.json")  # what one has been sent, by a digest of its settings
session_metrics = File(INFO, "_session_metrics_{}.json")  # train or eval
session_scalars = File(INFO, "_session_metrics_scalar_{}.json")

policy = File(MODEL, "_{}" + POLICY_EXTENSION)  # best, latest or a snapshot's frame, as for the next three
onnx = File(MODEL, "_{}.onnx")
video = File("video", "_{}.mp4")
dataset = File("datasets", "_{}")

trial_metrics = File(INFO, "_trial_metrics.json")
trial_scalars = File(INFO, "_trial_metrics_scalar.json")

evaluation = File(INFO, "_evaluation_{}.json")  # what `eval` found, by a digest of what it was asked
estimate = File(INFO, "_estimate_{}.json")  # likewise

search = File(INFO, "_search.json")
study = File(INFO, "_study.log")
trial_data = File(INFO, "_trial_data_dict.json")
experiment_table = File(INFO, "_experiment_df.csv")


def with_top_copy(path: Path) -> tuple[Path, Path]:
    """Return the two places of a summary that SLM Lab keeps both beside the specs and in `info/`."""
    return path.parent.parent / path.name, path


def confirmation(experiment: Prepath) -> Prepath:
    return replace(experiment, folder=experiment.folder / CONFIRMATION)


def make_subfolders(folder: Path) -> None:
    for name in SUBFOLDERS:
        (folder / name).mkdir(parents=True, exist_ok=True)
