import importlib
import os
import sys

import pytest

from fusewire.programs import lack_of

EXIT_SKIPPED = 77  # for CTest

# PyTorch's idle threads would spin, on cores that other tests need.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="cpu or cuda")


def pytest_sessionstart(session):
    if lack := lack_of("LLVM" if session.config.getoption("--device") == "cpu" else "driver"):
        pytest.exit(f"skipped: {lack}", EXIT_SKIPPED)


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(autouse=True)
def fresh_torch():
    if "fusewire.dynamo" in sys.modules:
        sys.modules["torch"].manual_seed(0)
        sys.modules["torch"].compiler.reset()
        sys.modules["fusewire.dynamo"].reset_report()
    yield
    if "fusewire.dynamo" in sys.modules:  # an eager call has the right values, and would hide it
        reasons = sys.modules["fusewire.dynamo"].report().eager_calls
        assert not [reason for reason in reasons if reason.startswith("tracing it failed")]


@pytest.fixture
def fusions(monkeypatch):
    """The text of each fusion that is built."""
    assembly = importlib.import_module("fusewire.dynamo.translate.assembly")
    texts, real = [], assembly.program_for

    def spy(graph, text, options):
        texts.extend([] if "call {" in text else [text])
        return real(graph, text, options)

    monkeypatch.setattr(assembly, "program_for", spy)
    return texts
