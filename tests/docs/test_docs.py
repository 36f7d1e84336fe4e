"""The manual: its examples run, its links resolve, and its overview lists every command."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
#: The commands of the study are run, and their results checked, in test_demo_study.py.
RUNNABLE_PAGES = [
    page
    for page, text in PAGES.items()
    if re.search(r"```(sh|python)\n", text) and page != "docs/tutorials/study.md"
]


def remove_code_blocks(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def list_anchors(path):
    """Return the anchors that GitHub gives to the headings of a page."""
    headings = re.findall(r"^#+ (.*)", remove_code_blocks(path.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize("page", RUNNABLE_PAGES)
def test_examples_run(examples, page):
    examples(page)


def test_links_and_anchors_resolve():
    broken_links = []
    for page, text in PAGES.items():
        for target in re.findall(r"\]\((?!\w+:)([^)]+)\)", remove_code_blocks(text)):
            file_name, _, anchor = target.partition("#")
            path = (ROOT / page).parent / file_name if file_name else ROOT / page
            if not path.exists() or (anchor and anchor not in list_anchors(path)):
                broken_links.append(f"{page}: {target}")
    assert not broken_links


def test_overview_lists_every_released_command():
    released = json.loads((ROOT / "tests/data/released/public_names.json").read_text("utf-8"))
    for command in released["commands"]:
        assert f"`{command.split()[-1]}`" in PAGES["docs/commands.md"]
