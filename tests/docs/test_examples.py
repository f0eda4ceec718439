"""Runs the manual's examples, in a folder that has a checkout's `build`, `examples` and `include`.

A block's language says how. Two are not run: `sh`, for commands that install, need a GPU or take
minutes, and `text`, for reports that need a planted fault.
"""

import os
import re
import shutil
import subprocess
import sys

import pytest
from command import COMMAND, EXIT_UNAVAILABLE, fusewire
from pages import BLOCKS, PAGES, ROOT, blocks_of


def each(language):
    blocks = [block for block in BLOCKS if block.language == language]
    assert blocks
    return pytest.mark.parametrize("block", blocks, ids=[block.place for block in blocks])


@pytest.fixture
def run(tmp_path):
    (tmp_path / "build").symlink_to(COMMAND.parent)
    for name in "examples", "include":
        shutil.copytree(ROOT / name, tmp_path / name)
    path = f"{COMMAND.parent}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    # The manual shows the plans of a machine with no GPU.
    variables = {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}

    def run(*command, text=None, check=True):
        done = subprocess.run(
            command,
            input=text,
            cwd=tmp_path,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if done.returncode == EXIT_UNAVAILABLE:
            pytest.skip(done.stdout)
        assert not check or done.returncode == 0, done.stdout
        return done

    return run


def test_each_block_names_a_known_language():
    known = {"fw", "console", "python", "c", "sh", "text"}
    assert [block.place for block in BLOCKS if block.language not in known] == []


@each("fw")
def test_a_fusion_runs(block):
    fusewire("run", "-", "--check", "--device", "reference", text=block.text)


@each("console")
def test_commands_print_what_is_shown(block, run):
    """A line of `...` stands for any lines. A command that shows nothing must succeed."""
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE):
        printed = run("bash", "-o", "pipefail", "-c", command, check=not shown).stdout
        lines = shown.splitlines(keepends=True)
        pattern = "".join("(.*\n)*" if s.strip() == "..." else re.escape(s) for s in lines)
        assert not shown or re.fullmatch(pattern, printed), f"$ {command}\n{printed}"


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(block.language == "python" for block in blocks_of(page))],
    ids=lambda page: page.name,
)
def test_the_python_of_a_page_is_one_script(page, run):
    script = "".join(block.text for block in blocks_of(page) if block.language == "python")
    run(sys.executable, "-B", "-", text=script)


@each("c")
def test_a_c_program_runs(block, run):
    flags = "-std=c11 -Wall -Werror -Iinclude -Lbuild -lfusewire -Wl,-rpath,build".split()
    run("cc", "-x", "c", "-", *flags, text=block.text)
    run("./a.out")


@each("sh")
def test_a_script_names_files_that_exist(block, run):
    run("bash", "-n", text=block.text)
    named = re.findall(r"\b(?:examples|bench|build)/[\w./]+", block.text)
    places = [ROOT / name.replace("build/", f"{COMMAND.parent}/", 1) for name in named]
    assert [place for place in places if not place.exists()] == []
