"""What a release exported, every later one does."""

import pytest
from command import COMMAND
from interface import KINDS, LIBRARY, current, declarations, exports, released


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_has_gone_or_changed(kind):
    if kind == "Python":
        pytest.importorskip("torch")
    now, before = current(kind), {line for line in released() if line.startswith(f"{kind}: ")}
    assert not sorted(before - now), "these were released, and programs rely on them"
    assert not sorted(now - before), "these are new: `./dev release` records them for good"


def test_the_library_exports_what_its_headers_declare():
    _, library = declarations()
    functions = {name for name in dir(library) if not isinstance(getattr(library, name), int)}
    assert exports(LIBRARY) == functions
    assert all(name.startswith("fw_") for name in functions)


def test_the_modules_export_only_their_entries():
    build = COMMAND.parent
    assert exports(build / "python/fusewire/_native.abi3.so") == {"PyInit__native"}
    for module in build.glob("libfusewire-*.so"):
        assert [name[:3] for name in exports(module)] == ["fw_"]
