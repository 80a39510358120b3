import json
import re
from pathlib import Path

import jsonschema
import pytest

from benchmarks import scores, scores_page
from lab.spec.parsing import parse_file
from lab.spec.scalars import plain
from scripts import make_json_schema, make_spec_reference

ROOT = Path(__file__).parents[1]


def test_the_spec_reference_is_current():
    assert make_spec_reference.PAGE.read_text(encoding="utf-8") == make_spec_reference.render(), (
        "run python scripts/make_spec_reference.py"
    )


def test_the_json_schema_is_current():
    assert make_json_schema.FILE.read_text(encoding="utf-8") == make_json_schema.render(), (
        "run python scripts/make_json_schema.py"
    )


def test_the_scores_page_has_every_scored_spec_as_the_results_file_does():
    assert scores_page.PAGE.read_text(encoding="utf-8") == scores_page.page(), "run python benchmarks/scores_page.py"
    recorded = {score.spec: (score.frames, len(score.final)) for score in scores_page.read_scores()}
    assert recorded == {row.spec.name: (row.spec.budget, row.spec.meta.max_session) for row in scores.read_rows(0)}


@pytest.fixture(scope="module")
def editor():
    schema = json.loads(make_json_schema.FILE.read_text(encoding="utf-8"))
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_json_schema_accepts_shipped_and_saved_specs(editor):
    for path in [*ROOT.glob("specs/**/*.*"), *ROOT.glob("tests/stored/*/*_spec.json")]:
        editor.validate(plain(parse_file(path)))


@pytest.mark.parametrize(
    "agent",
    [
        {"algorithm": {"name": "PPQ"}},
        {"algorithm": {"name": "PPO", "gamma": 1.5}},
        {"algorithm": {"name": "DQN", "time_horizon": 8}},
        {"algorithm": {"name": "SAC"}, "memory": {"cross_entropy": 0.5}},
        {"algorithm": {"name": "PPO"}, "net": {"hidden_layers": [8]}},
        {"algorithm": {"name": "WorldModel"}, "net": {}},
    ],
)
def test_the_json_schema_marks_mistakes(editor, agent):
    assert not editor.is_valid({"agent": agent})
    assert not editor.is_valid({"named": {"agent": agent}})


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
