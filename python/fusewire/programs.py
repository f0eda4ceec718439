"""Programs, which fusions with the same text and options share."""

from functools import cache
from typing import NamedTuple
from weakref import WeakValueDictionary

from fusewire import _native
from fusewire.errors import UnavailableError

BACKENDS = {"auto": 0, "reference": 3, "sim": 4}  # fw_backend


class Options(NamedTuple):
    rejects: bool = False
    backend: str = "auto"
    repair: str | None = None
    arch: str | None = None
    touches: bool = True  # tells the arrays' library about updates
    reduction: str | None = None
    tmem: str | None = None
    asserts: bool = False  # on a GPU, an index out of range is a device-side assertion


class Program(_native.Program):
    """It can be weakly referred to, unlike its base."""


# One that has run on a GPU never leaves, since a captured graph may replay it.
_programs: WeakValueDictionary[tuple[object, ...], _native.Program] = WeakValueDictionary()


def program_for(graph: _native.Graph, identity: object, options: Options) -> _native.Program:
    """`identity` stands for the graph and its source, which messages quote."""
    fresh = Program(graph, options.rejects, BACKENDS[options.backend], *options[2:])
    return _programs.setdefault((identity, options), fresh)


@cache
def lack_of(part: str) -> str | None:
    """What is wrong, if the machine lacks one of fw_describe's parts."""
    try:
        _native.describe_part(part)
    except UnavailableError as error:
        return str(error)
    return None
