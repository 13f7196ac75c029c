import re
import tomllib
from pathlib import Path

import pytest

from epgs_guard import detector as detector_module

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.S | re.M)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if SNIPPET.search(page.read_text())], ids=lambda page: page.name
)
def test_snippets_run(page, medium, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    # A smaller model stands in for the one that the pages name.
    monkeypatch.setattr(detector_module, "load", lambda *_: (medium.model, medium.tokenizer))
    names = {}
    for snippet in SNIPPET.findall(page.read_text()):
        exec(snippet, names)
    assert names["detector"].cached_bytes or names.get("app") or names["verdict"].risk


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [
        ".".join(("epgs_guard", *path.parent.relative_to(base).parts))
        for base, folder in ((ROOT / "epgs_guard", "."), (ROOT, "integrations"))
        for path in (base / folder).rglob("__init__.py")
    ]
    assert sorted(listed) == sorted(found)
