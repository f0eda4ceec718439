"""What users install: the CMake package, the pkg-config file, and a wheel from a git URL.

The wheel is built in isolation, and so needs a package index.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fusions import ROOT

BUILD = Path(os.environ["FUSEWIRE_COMMAND"]).parent
CLEAN = {
    name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "FUSEWIRE"))
}
COUNTED = "c = 1.0, out = [11.0, 22.0, 33.0]\nc = 2.0, out = [21.0, 42.0, 63.0]\n"


def run(folder, *command, **environment):
    done = subprocess.run(
        command, cwd=folder, env=CLEAN | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_frontend(folder, program, **environment):
    printed = run(folder, program, *"c 1 + =c a b c x + a flip =a".split(), **environment)
    assert "update c: semaphore" in printed
    assert printed.endswith("a = 4 3 2 1\nb = 10 20 30 40\nc = 2\nout0 = 21 42 63 84\n")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run(folder, "cmake", "--install", BUILD, "--prefix", folder / "installed")
    return (folder / "installed").rename(folder / "moved")


def test_the_cmake_package(prefix, tmp_path):
    run(
        tmp_path,
        "cmake",
        "-S",
        ROOT / "examples/frontend",
        "-B",
        ".",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    run(tmp_path, "cmake", "--build", ".")
    check_frontend(tmp_path, "./frontend")
    run(
        tmp_path,
        prefix / "bin/fusewire",
        "run",
        ROOT / "examples/sgd.fw",
        "--device",
        "cpu",
        "--check",
    )


def test_the_pkg_config_file(prefix, tmp_path):
    where = dict(PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig"))
    flags = shlex.split(run(tmp_path, "pkg-config", "--cflags", "--libs", "fusewire", **where))
    run(tmp_path, "cc", ROOT / "examples/frontend/frontend.c", *flags)
    check_frontend(tmp_path, "./a.out", LD_LIBRARY_PATH=str(prefix / "lib"))


@pytest.fixture
def repository(tmp_path):
    """The working tree, committed."""
    folder = tmp_path / "repository"
    for name in run(
        ROOT, "git", "ls-files", "--cached", "--others", "--exclude-standard"
    ).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run(folder, "git", "init")
    run(folder, "git", "add", ".")
    run(folder, "git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "test")
    return folder


def test_a_wheel_built_from_a_git_url_installs_into_an_empty_environment(repository, tmp_path):
    """`pip install` builds that same wheel first, from a URL or from a folder."""
    run(tmp_path, sys.executable, "-m", "venv", "venv")
    python = tmp_path / "venv/bin/python"
    url = f"git+file://{repository}"
    run(tmp_path, python, "-m", "pip", "wheel", url, SKBUILD_CMAKE_BUILD_TYPE="Debug")  # quicker
    (wheel,) = tmp_path.glob("fusewire-*-abi3-*.whl")
    run(tmp_path, python, "-m", "pip", "install", wheel)
    shutil.rmtree(repository)

    command = [tmp_path / "venv/bin/fusewire", "run", ROOT / "examples/counter_axpy.fw", "--check"]
    run(tmp_path, *command, "--device", "cpu")
    run(tmp_path, python, "-m", "pip", "install", "numpy")
    script = ROOT / "examples/counter_nvfuser.py"
    assert run(tmp_path, python, "-W", "error", "-m", "fusewire.nvfuser", script) == COUNTED
    probe = (
        "import fusewire, importlib.metadata as m, importlib.resources as r\n"
        "assert (r.files(fusewire) / 'py.typed').is_file()\n"
        "assert m.version('fusewire') == fusewire.__version__\n"
        "print(m.entry_points(group='torch_dynamo_backends')['fusewire'].value)\n"
        "print(fusewire.programs.lack_of('NVRTC'))"
    )
    backend, lack = run(tmp_path, python, "-c", probe).splitlines()
    assert backend == "fusewire.dynamo:backend" and "no CUDA back end" not in lack


def test_the_benchmark_writes_its_table_and_chart(tmp_path):
    words = "--device cpu --sizes tiny --contenders eager Fusewire --out-dir .".split()
    run(
        tmp_path,
        sys.executable,
        "-B",
        ROOT / "bench/suite.py",
        *words,
        PYTHONPATH=os.environ["PYTHONPATH"],
    )
    assert (tmp_path / "tiny.md").read_text().count("\n|") == 2 + 23 + 1
    assert "layer_norm_backward" in (tmp_path / "tiny.svg").read_text()
