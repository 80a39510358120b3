import math
from pathlib import Path

import numpy as np
import pytest

from lab.util.errors import DamagedFileError, InputError
from lab.util.files import atomic_path, decode_text, read, write


@pytest.mark.parametrize("name", ["a.json", "a.yaml", "A.YML"])
def test_numpy_values_are_written_as_plain_ones(tmp_path, name):
    data = {"a": np.arange(2), "b": (np.float32(0.5), np.bool_(True)), "c": Path("é/x"), "d": 0.1 + 0.2, "e": 1e-5}
    write(tmp_path / "new" / name, data | {"nan": np.nan})
    loaded = read(tmp_path / "new" / name)
    assert math.isnan(loaded.pop("nan"))
    assert loaded == {"a": [0, 1], "b": [0.5, True], "c": "é/x", "d": 0.1 + 0.2, "e": 1e-5}


def test_tables_keep_every_digit_and_text_is_left_alone(tmp_path):
    rows = [{"frame": 1, "loss": 0.1 + 0.2}, {"frame": 2, "loss": 1 / 3}]
    write(tmp_path / "a.csv", rows)
    write(tmp_path / "a.diff", "é\n")
    assert read(tmp_path / "a.csv").to_dict("records") == rows
    assert read(tmp_path / "a.diff") == "é\n"


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write(tmp_path / "a.txt", "old")
    with pytest.raises(OSError, match=r"a\.txt"), atomic_path(tmp_path / "a.txt") as temporary:
        temporary.write_text("half")
        raise OSError(28, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "text"), [("a.json", '{"a": [1'), ("a.yaml", "!!python/name:os.getcwd"), ("a.csv", "")]
)
def test_a_damaged_file_is_named(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(DamagedFileError, match=name):
        read(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_text_is_decoded_however_it_was_saved(encoding):
    assert decode_text("café\r\nb\rc\n".encode(encoding)) == "café\nb\nc\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-32-be"])
@pytest.mark.parametrize("text", ["1 : \u22120.5 2\n2 : \u22121 3\n", "# coding: cp1252\nname: café\n", ""])
def test_symbols_and_stale_declarations_do_not_mislead_the_decoding(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("text", ["x: 5 µs ± 2°\n", "€;€\n1;2\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_text_of_an_even_length_is_not_taken_for_utf_16(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("content", [b"PK\x03\x04\x00\x00", b"obs,r\n" + b"1,2\n" * 50 + b"\0\n"])
def test_binary_content_and_a_stray_nul_are_not_text(content):
    with pytest.raises(InputError, match="not text"):
        decode_text(content)
