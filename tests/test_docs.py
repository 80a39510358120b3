import re
from pathlib import Path

import pytest

from scripts import make_spec_reference

ROOT = Path(__file__).parents[1]


def test_the_spec_reference_is_current():
    assert make_spec_reference.PAGE.read_text(encoding="utf-8") == make_spec_reference.render(), (
        "run python scripts/make_spec_reference.py"
    )


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
