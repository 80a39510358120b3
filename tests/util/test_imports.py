import sys

import pytest

from lab.util.errors import InputError
from lab.util.imports import import_object, import_path, require_extra


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "users_own.py").write_text("class Outer:\n    class Inner: ...")
    (tmp_path / "users_broken.py").write_text("import no_such_dependency")
    yield
    sys.modules.pop("users_own", None)


def test_objects_come_from_the_current_folder(folder):
    assert import_path(import_object("users_own:Outer.Inner")) == "users_own:Outer.Inner"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("users_own", "not an import path"),
        ("users_absent:A", "no module 'users_absent'"),
        ("users_own:Other", "has no 'Other'"),
        ("users_broken:A", "failed with ModuleNotFoundError.*no_such_dependency"),
        ("users_broken:A", r'File ".*users_broken.py", line 1'),
    ],
)
def test_a_bad_path_names_its_cause(folder, path, cause):
    with pytest.raises(InputError, match=cause):
        import_object(path)


def test_a_local_class_is_found_again_by_its_path():
    class Local: ...

    assert import_object(import_path(Local)) is Local


def test_a_missing_extra_gives_the_install_command():
    with pytest.raises(InputError, match=r"pip install 'rl-spec-lab\[atari\]'"):
        require_extra("no_such_package", "atari")
