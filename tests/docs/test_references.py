"""What the manual names exists, and the folders include each other as it says."""

import re
import subprocess
from collections import Counter

import pytest
from pages import FENCED, PAGES, ROOT


def tracked(*patterns):
    listed = subprocess.check_output(["git", "ls-files", "--", *patterns], cwd=ROOT, text=True)
    return [ROOT / name for name in listed.splitlines() if (ROOT / name).exists()]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(path, anchor):
    return path.exists() and (not anchor or anchor in anchors(path))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths(page):
    prose = FENCED.sub("", page.read_text())
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose)
    links = [(page.parent / (name or page.name), anchor) for name, anchor in links]
    folders = "|".join({path.relative_to(ROOT).parts[0] for path in tracked("*/*")})
    links += [
        (ROOT / name, "") for name in re.findall(rf"[` ]((?:{folders})/[\w./]*\w)[` /]", prose)
    ]
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_the_pages_that_the_code_names():
    named = {
        found
        for path in tracked("*.[ch]", "*.cu*", "*.py", "dev", ":!tests/docs")
        for found in re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", path.read_text())
    }
    assert named
    assert [
        (name, anchor) for name, anchor in named if not leads_somewhere(ROOT / name, anchor)
    ] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w-]+\.md)\)", PAGES[0].read_text())
    assert {page.name for page in PAGES[1:]} == set(listed)


def test_execution_never_sees_a_plan():
    chains = {str(path.relative_to(ROOT)): [] for path in tracked("runtime/exec/*.[ch]")}
    assert chains
    waiting = list(chains)
    while waiting:
        file = waiting.pop()
        for name in re.findall(r'#include "(.+)"', (ROOT / file).read_text()):
            places = (ROOT / name, ROOT / "include" / name, (ROOT / file).parent / name)
            found = next(place.resolve() for place in places if place.exists())
            header = str(found.relative_to(ROOT))
            if header not in chains:
                chains[header] = [*chains[file], file]
                waiting.append(header)
    assert [[*chain, name] for name, chain in chains.items() if name.startswith("passes/")] == []


def test_includes_flow_one_way():
    manual = (ROOT / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| `(\w+)/` \|.*\|(.*)\|$", manual, re.MULTILINE)
    assert len(rows) >= 9
    allowed = {}
    for folder, uses in rows:  # a row may name only those above it
        used = (allowed[name] for name in re.findall(r"`(\w+)/`", uses))
        allowed[folder] = {folder}.union(*used)
    wrong = [
        (str(path.relative_to(ROOT)), name)
        for folder in allowed
        for path in tracked(f"{folder}/*.[ch]")
        for name in re.findall(r'#include "(\w+)/', path.read_text())
        if name not in allowed[folder]
    ]
    assert wrong == []


def test_the_folders_of_passes_include_only_earlier_ones():
    order = ["loops", "schedule", "fuse", "lower", "launch", "alias"]
    assert set(order) == {path.name for path in (ROOT / "passes").iterdir() if path.is_dir()}
    wrong = [
        (str(path.relative_to(ROOT)), name)
        for place, folder in enumerate(order)
        for path in tracked(f"passes/{folder}/*.[ch]")
        for name in re.findall(r'#include "passes/(\w+)/', path.read_text())
        if name not in order[: place + 1]
    ]
    assert wrong == []


def test_no_folder_is_crowded():
    counts = Counter(str(path.parent.relative_to(ROOT)) for path in tracked())
    assert {folder: count for folder, count in counts.items() if count > 26} == {}
