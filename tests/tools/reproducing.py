"""Runs the reducer, and the scripts that `repro` prints."""

import re
import subprocess
import sys

import pytest
from command import COMMAND, fusewire

FAULTY = COMMAND.parent / "libfaulty_jit.so"
SANITIZED = b"__asan_init" in COMMAND.read_bytes()
# Python cannot load a library that was built with AddressSanitizer.
loadable = pytest.mark.skipif(SANITIZED, reason="sanitized build")


def ops(text):
    return re.findall(
        r"= (?!view|constant)(\w+)\(", fusewire("emit", "-", "--stage", "graph", text=text).stdout
    )


def reduce(text, *words, **variables):
    done = fusewire("repro", "-", "--reduce", *words, text=text, **variables)
    assert "\nkeeping " in done.stderr and "\ntry " in done.stderr
    return done.stdout


def run_script(folder, script, *words, **variables):
    (folder / "repro.py").write_text(script)
    command = [sys.executable, folder / "repro.py", *words]
    return subprocess.run(command, capture_output=True, text=True, env=variables or None)
