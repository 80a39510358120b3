import sys

import pytest

PACKAGE = """
from lab.util.exports import lazy_exports

if False:
    from json.decoder import JSONDecoder
    from lazy import inner
    from absent import Later

__getattr__, __dir__ = lazy_exports(__name__, __file__)
"""


def test_names_are_listed_at_once_and_imported_on_first_use(tmp_path, monkeypatch):
    (tmp_path / "lazy").mkdir()
    (tmp_path / "lazy/__init__.py").write_text(PACKAGE)
    (tmp_path / "lazy/inner.py").write_text("answer = 42")
    monkeypatch.syspath_prepend(tmp_path)
    import lazy

    assert dir(lazy) == lazy.__all__ == ["JSONDecoder", "Later", "inner"]
    assert "lazy.inner" not in sys.modules
    assert (lazy.inner.answer, lazy.JSONDecoder.__module__) == (42, "json.decoder")
    with pytest.raises(ModuleNotFoundError, match="absent"):
        _ = lazy.Later
    with pytest.raises(AttributeError, match="module 'lazy' has no attribute 'other'"):
        _ = lazy.other
