"""Every link in the manual leads to a file, and to a heading in it."""

import re

import pytest

from tests.support.manual import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(path):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(path))


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    def is_broken(name, anchor):
        target = path.parent / name if name else path
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert [link for link in links(path) if is_broken(*link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{path.name}" for path in PAGES[1:]} <= {name for name, _ in links(PAGES[0])}
