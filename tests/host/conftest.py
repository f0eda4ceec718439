import pytest

from fusewire.programs import lack_of

EXIT_SKIPPED = 77  # for CTest


@pytest.fixture
def gpu():
    if lack := lack_of("driver"):
        pytest.exit(f"skipped: {lack}", EXIT_SKIPPED)
