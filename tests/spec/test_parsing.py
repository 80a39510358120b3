import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lab.spec.parsing import MAX_BYTES, parse_file, parse_text
from lab.util.errors import InputError

CLEAN = {"a": {"url": "s3://x/*y*/#z, ]", "sizes": [64, 64]}, "b": 100000}
UNTIDY_JSON = """// A comment with a "quote
{"a": {"url": "s3://x/*y*/#z, ]", /* two
  lines */ "sizes": [64, 64, /* last */],},
\t"b": 100_000, # another
}"""
UNTIDY_YAML = """---
a:\t# a comment
  <<: [{sizes: [64, 64,]}, {sizes: [1], url: overridden}]
\xa0\xa0url: "s3://x/*y*/#z, ]"\t
b: 1e5
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"), [("é.JSON", UNTIDY_JSON), ("a.json.txt", UNTIDY_JSON), ("a.yml", UNTIDY_YAML)], ids=range(3)
)
def test_untidy_files_read_as_clean_ones(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert parse_file(tmp_path / name) == CLEAN


TEXT = st.text(st.sampled_from('a1"\\/*#,]}\n é😀'))
LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(TEXT.map(str.strip), inner), max_leaves=8))
def test_strict_json_keeps_its_meaning(data):
    assert parse_text(json.dumps(data), "a", is_json=True) == data


def test_aliases_are_copies():
    data = parse_text("a: &shared {sizes: [1]}\nb: *shared", "a")
    data["a"]["sizes"].append(2)
    assert data["b"] == {"sizes": [1]}


def test_every_duplicate_key_is_an_error():
    with pytest.raises(InputError, match=r"(?s)a\.b \(line 3\): duplicate key.*c \(line 5\): duplicate key"):
        parse_text("a:\n  b: 1\n  b: 2\nc: 1\nc: 2", "a.yaml")
    with pytest.raises(InputError, match=r"a\.json: a\.0\.b: duplicate key"):
        parse_text('{"a": [{"b": 1, "b": 1}]}', "a.json", is_json=True)


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12))
REFUSED = [
    ("a.json", '/*\n*/{"a": 1\n"b": 2}', "line 3: not valid JSON"),
    ("a.json", "[,]", "line 1: not valid JSON"),
    ("a.json", "[" * 100_000, "nested more than"),
    ("a.json", "[" * 60 + "]" * 60, "nested more than"),
    ("a.json", " " * (MAX_BYTES + 1), "at most 1,000,000 bytes"),
    ("a.yaml", "[" * 100_000, "nested more than"),
    ("a.yaml", "a: &a [*a]", "alias holds itself"),
    ("a.yaml", ALIAS_BOMB, "aliases expanded"),
    ("a.yaml", "- 1\n" * 50_001 + "]", "more than 50,000 values"),  # before the fault at its end is reached
    ("a.yaml", "a:\n\tb: 1", "line 2.*spaces, not tabs"),
    ("a.yaml", "a: *absent", "undefined alias"),
    ("a.yaml", "a: 1\n---\nb: 1", "single document"),
    ("a.yaml", "a: {<<: 1}", "only mappings can be merged"),
    ("a.yaml", "a: !!python/object/apply:os.getcwd []", "!!python/object/apply:os.getcwd is not allowed"),
    ("a.yaml", "PK\x03\x04\0", "not text"),
]


@pytest.mark.parametrize(("name", "text", "cause"), REFUSED, ids=[cause for *_, cause in REFUSED])
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        parse_file(tmp_path / name)
