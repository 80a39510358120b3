import re

from tests.slow import FILES, NAMES, TESTS


def test_each_slow_entry_still_names_a_test():
    paths = list(TESTS.rglob("test_*.py"))
    files = " ".join(path.relative_to(TESTS).as_posix() for path in paths)
    functions = " ".join(name for path in paths for name in re.findall(r"def (test_\w+)", path.read_text("utf-8")))
    assert [part for part in FILES if part not in files] + [part for part in NAMES if part not in functions] == []
