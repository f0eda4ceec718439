"""What a release read or accepted, every later one does. These files only grow in number."""

import re
from pathlib import Path

import pytest
from command import fusewire
from saved import digest, recorded

HERE = Path(__file__).parent
SAVED = sorted((HERE / "saved").glob("*.fw"))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_a_saved_file_means_what_it_did(path):
    assert recorded(path)
    assert digest(path) == pytest.approx(recorded(path), rel=1e-5, abs=1e-5)


def test_each_op_and_attribute_of_the_manual_is_in_a_saved_file():
    manual = (HERE.parents[1] / "docs/language.md").read_text()
    ops = manual[manual.index("## Pointwise ops") : manual.index("## The `call` block")]
    documented = set(re.findall(r"\b[a-z_]+=(?=[^ ])", ops))
    for cell in re.findall(r"^\| (`.*?) \|", ops, re.MULTILINE):
        for code in re.findall(r"`(.*?)`", cell):
            documented.update(re.findall(r"\w+\(", code) or [f"{op}(" for op in code.split()])
    used = set(re.findall(r"\w+[(=]", "".join(path.read_text() for path in SAVED)))
    assert {"erfinv(", "welford(", "keepdim="} <= documented
    assert documented - used == set()


def test_what_was_accepted_under_reject_stays_accepted():
    fusions = re.split(r"\n(?=fusion )", (HERE / "accepted.txt").read_text())
    assert len(fusions) >= 100
    verdicts = {
        f: fusewire("check", "-", "--on-hazard", "reject", text=f, status=None) for f in fusions
    }
    assert [text + done.stderr for text, done in verdicts.items() if done.returncode] == []
