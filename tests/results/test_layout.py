"""`lab.results` alone names a run's files, and is light to import."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import lab
from lab.results import layout
from lab.util.paths import Prepath

PACKAGE = Path(lab.__file__).parent
FILES = [each for each in vars(layout).values() if isinstance(each, layout.File)]
# Lower layers with formats of their own, and the released parser of prepaths.
OWNERS = ("results/", "world_model/", "runtime/checkpoint.py", "experience/recording/", "util/paths.py")
SUFFIXES = {file.suffix.split("{}")[0] for file in FILES} - {"", "_"}
NAMES = {*SUFFIXES, layout.POLICY_EXTENSION, layout.REPORT.name, layout.CODE_DIFF.name}
NAME = re.compile("|".join(re.escape(name) + ("" if name.endswith("_") else "$") for name in NAMES))


def spellings(source):
    """Yield the lines that call a prepath's `file`, or that hold part of a file's name outside a sentence."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=ast.Attribute(attr="file")):
                yield node.lineno
            case ast.Constant(value=str(text)) if " " not in text and NAME.search(text):
                yield node.lineno


@pytest.mark.parametrize("source", ['prepath.file("_new.txt")', 'f"{stem}_session_df_{mode}.csv"', '"*.safetensors"'])
def test_a_spelt_name_is_noticed(source):
    assert list(spellings(source)) == [1]


def test_no_other_module_spells_a_files_name():
    modules = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    others = {name: path.read_text(encoding="utf-8") for name, path in modules.items() if not name.startswith(OWNERS)}
    assert [f"{name}:{line}" for name, source in others.items() for line in spellings(source)] == []


@pytest.mark.parametrize("file", [file for file in FILES if file != layout.dataset])
def test_a_file_leads_back_to_its_session(file, tmp_path):
    session = Prepath(tmp_path / "ppo_2030_01_02_030405", "ppo", 1, 2)
    assert Prepath.parse(file(session, "best")) == session


def test_reading_results_imports_neither_torch_nor_pandas():
    code = "import sys, lab.results.finding, lab.results.table_writer; print({'torch', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
