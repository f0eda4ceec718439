"""Sums up what a `.fw` file computes. Run it on a file to print the lines that go at its end."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from command import fusewire

MARK = "# gives "


def digest(path):
    """By tensor: its dtype and shape, and a sum in which each element and its place counts."""
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        fusewire("run", path, "--device", "reference", "--out-dir", folder)
        for written in sorted(Path(folder).iterdir()):
            array = np.load(written)
            values = np.nan_to_num(array.astype("f8").ravel(), nan=3, posinf=5, neginf=-7)
            total = np.arcsinh(values) @ np.sqrt(np.arange(2, 2 + values.size))
            found[f"{written.stem} {array.dtype}{list(array.shape)}"] = float(total)
    return found


def recorded(path):
    lines = (line for line in path.read_text().splitlines() if line.startswith(MARK))
    pairs = (line.removeprefix(MARK).split(": ") for line in lines)
    return {tensor: float(total) for tensor, total in pairs}


if __name__ == "__main__":
    for tensor, total in digest(sys.argv[1]).items():
        print(f"{MARK}{tensor}: {total:.7g}")
