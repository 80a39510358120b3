import math

from lab.experiment.tables import Table


def test_rows_are_appended_to_the_same_file(tmp_path):
    path = tmp_path / "t.csv"
    table = Table(path, ["a", "b"])
    table.append({"a": 0.1, "b": math.nan})
    table.flush()
    inode = path.stat().st_ino
    table.append({"b": "x,y"})
    table.flush()
    assert path.read_text() == 'a,b\n0.1,\n,"x,y"\n'
    assert path.stat().st_ino == inode


def test_a_new_column_widens_the_earlier_rows(tmp_path):
    table = Table(tmp_path / "t.csv", ["a"])
    for row in ({"a": 1}, {"late": 5, "a": 2}):
        table.append(row)
        table.flush()
    assert (tmp_path / "t.csv").read_text() == "a,late\n1,\n2,5\n"


def test_loading_drops_later_rows_later_columns_and_half_a_line(tmp_path):
    path = tmp_path / "t.csv"
    table = Table(path, ["a", "b"])
    table.append({"a": 1, "b": 2})
    state = table.state_dict()
    table.append({"a": 3, "late": 4})
    table.flush()
    path.write_text(path.read_text() + "5,")
    Table(path, ["a", "b"]).load_state_dict(state)
    assert path.read_text() == "a,b\n1,2\n"


def test_lost_rows_are_reported_and_the_table_goes_on(tmp_path, caplog):
    table = Table(tmp_path / "t.csv", ["a", "b"])
    table.load_state_dict({"rows": 7, "columns": ["a", "b"]})
    table.append({"a": 1})
    assert table.state_dict()["rows"] == 1
    assert "has lost 7 of its rows" in caplog.text
