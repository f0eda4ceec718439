import pytest
from batch import fusewire_run

EXIT_UNAVAILABLE = 3
EXIT_SKIPPED = 77  # for CTest


def pytest_addoption(parser):
    parser.addoption("--device", default="reference", help="reference, cpu, sim or cuda")


@pytest.fixture(scope="session")
def device(request):
    name = request.config.getoption("--device")
    probe = fusewire_run(name, text="fusion probe(x: f32[4]) {\n  update x = neg(x)\n}\n")
    if probe.returncode == EXIT_UNAVAILABLE:
        pytest.exit(f"skipped: {probe.stderr}", EXIT_SKIPPED)
    return name
