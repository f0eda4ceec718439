"""usage: python -m fusewire.nvfuser SCRIPT [ARGUMENT]...
       python -m fusewire.nvfuser -m MODULE [ARGUMENT]...

Runs a program that imports nvfuser or nvfuser_direct, with Fusewire in their place.
"""

import runpy
import sys
from pathlib import Path

from fusewire.nvfuser import install


def main() -> int:
    words = sys.argv[1:]
    if words[:1] in (["-h"], ["--help"]):
        print(__doc__, end="")
        return 0
    if words in ([], ["-m"]):
        print(__doc__, end="", file=sys.stderr)
        return 2
    install()
    if words[0] == "-m":
        sys.argv = words[1:]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        return 0
    if not Path(words[0]).exists():
        print(f"fusewire.nvfuser: there is no file {words[0]}", file=sys.stderr)
        return 2
    sys.argv = words
    sys.path.insert(0, str(Path(words[0]).resolve().parent))
    runpy.run_path(words[0], run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main())
