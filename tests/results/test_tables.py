import pytest

from lab.results.tables import read_table


@pytest.mark.parametrize(
    ("text", "frames"),
    [
        ("total_reward,frame\r\n21.5,500\r\n,1000\r\n", [500, 1000]),
        ("total_reward,frame\n", []),
        ("total_reward;frame\n21,5;500\n", None),
        ("sep=,\ntotal_reward,frame\n21.5,500\n", None),
        ('total_reward,frame\n21.5,"1,000"\n', None),
    ],
)
def test_a_table_that_a_spreadsheet_rewrote_is_read_or_named(text, frames, tmp_path, caplog):
    (path := tmp_path / "table.csv").write_bytes(text.encode())
    table = read_table(path)
    assert (f"{path}: its `frame` column cannot be read" in caplog.text) == (frames is None)
    assert frames is None or table["frame"].tolist() == frames
