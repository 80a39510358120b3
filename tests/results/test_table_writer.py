import math
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import pytest

import lab
from lab.results.table_writer import TableWriter, read_column
from tests.experiment.support import outcome, skip_analysis, tiny
from tests.toy_envs import Counter


def test_rows_are_appended_to_the_same_file(tmp_path):
    path = tmp_path / "t.csv"
    table = TableWriter(path, ["a", "b"])
    table.append({"a": 0.1, "b": math.nan})
    table.flush()
    inode = path.stat().st_ino
    table.append({"b": "x,y"})
    table.flush()
    assert path.read_text() == 'a,b\n0.1,\n,"x,y"\n'
    assert path.stat().st_ino == inode


def test_a_new_column_widens_the_earlier_rows(tmp_path):
    table = TableWriter(tmp_path / "t.csv", ["a"])
    for row in ({"a": 1}, {"late": 5, "a": 2}):
        table.append(row)
        table.flush()
    assert (tmp_path / "t.csv").read_text() == "a,late\n1,\n2,5\n"


def test_loading_drops_later_rows_later_columns_and_half_a_line(tmp_path):
    path = tmp_path / "t.csv"
    table = TableWriter(path, ["a", "b"])
    table.append({"a": 1, "b": 2})
    state = table.state_dict()
    table.append({"a": 3, "late": 4})
    table.flush()
    path.write_text(path.read_text() + "5,")
    TableWriter(path, ["a", "b"]).load_state_dict(state)
    assert path.read_text() == "a,b\n1,2\n"


def test_lost_rows_are_reported_and_the_table_goes_on(tmp_path, caplog):
    table = TableWriter(tmp_path / "t.csv", ["a", "b"])
    table.load_state_dict({"rows": 7, "columns": ["a", "b"]})
    table.append({"a": 1})
    assert table.state_dict()["rows"] == 1
    assert "has lost 7 of its rows" in caplog.text


def test_a_long_table_is_loaded_in_little_memory(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("a,b\n" + "1000,2000\n" * 30_000)
    tracemalloc.start()
    TableWriter(path, ["a", "b"]).load_state_dict({"rows": 29_999, "columns": ["a", "b"]})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000  # the rows would take 6 MB
    assert path.read_text().count("\n") == 30_000


@pytest.mark.parametrize("name", ["=cmd()", " @a", "-b", "'=c"])
def test_a_name_that_a_spreadsheet_would_run_is_text_and_is_read_back(tmp_path, name):
    path = tmp_path / "t.csv"
    table = TableWriter(path, ["'a"])
    table.append({"'a": -1, name: -2.5})
    TableWriter(path, []).load_state_dict(table.state_dict())
    assert path.read_text() == f"'a,'{name}\n-1,-2.5\n"
    assert [list(read_column(path, each)) for each in ("'a", name)] == [[-1], [-2.5]]


class ReportsFormula(Counter):
    def step(self, action):
        return *super().step(action)[:4], {"=cmd()": 7}


def test_a_search_is_scored_by_an_info_key_that_looks_like_a_formula(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    env = {"name": ReportsFormula, "max_frame": 20, "info_metrics": ["=cmd()"]}
    search = {"meta.search_objective.metric": "=cmd()", "search": {"agent.algorithm.gamma__grid_search": [0.9]}}
    result = lab.search(tiny({"env": env} | search), data_dir=tmp_path, workers=1)
    assert result.best["score"] == 7
    assert ",'=cmd()\n" in (result.folder / "info/tiny_t0_s0_episodes.csv").read_text()


@contextmanager
def held_open(ending):
    """As by Excel on Windows: such files can be read, but neither written nor replaced."""
    real_open, real_replace = Path.open, Path.replace

    def check(path):
        if path.name.startswith("tiny") and path.name.endswith(ending) and path.exists():
            raise PermissionError(13, "Permission denied", str(path))
        return path

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Path, "open", lambda path, mode="r", *a, **k: real_open(path if "r" in mode else check(path), mode, *a, **k)
        )
        patch.setattr(Path, "replace", lambda path, target: real_replace(path, check(target)))
        yield


def test_tables_that_another_program_holds_fail_no_session_and_lose_no_row(tmp_path, monkeypatch, caplog):
    skip_analysis(monkeypatch)
    options = {"data_dir": tmp_path, "workers": 1}
    whole = lab.train(tiny(), **options).folder
    with held_open(".csv"):
        folder = lab.train(tiny({"env.max_frame": 130}), **options).folder
        assert not lab.train(resume=folder, settings=["env.max_frame=300"], **options).failed
    assert "put whole_tiny_t0_s0_episodes.csv in its place" in caplog.text
    spare = folder / "info/whole_tiny_t0_s0_episodes.csv"
    assert spare.read_text() == (whole / "info/tiny_t0_s0_episodes.csv").read_text()
    for path in folder.glob("info/whole_*"):
        path.unlink()
    for each in (folder, whole):
        lab.train(resume=each, settings=["env.max_frame=350"], **options)
    assert outcome(folder) == outcome(whole)
