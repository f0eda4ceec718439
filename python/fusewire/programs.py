"""Programs. Those with the same text and options share their compiled code."""

import atexit
import sys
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


# The origins, which never run. Each lives as long as the programs that share its code.
_programs: WeakValueDictionary[tuple[object, ...], _native.Program] = WeakValueDictionary()


def program_for(graph: _native.Graph, identity: object, options: Options) -> _native.Program:
    """A new one, whose index faults are its own.

    `identity` stands for the graph and its source, which messages quote.
    """
    arguments = graph, options.rejects, BACKENDS[options.backend], *options[2:]
    origin = _programs.setdefault((identity, options), Program(*arguments))
    return _native.Program(*arguments, origin)


@atexit.register
def print_uncollected_faults() -> None:
    if messages := _native.collect_faults():
        print(f"fusewire: no call raised these faults:\n{messages}", file=sys.stderr)


@cache
def lack_of(part: str) -> str | None:
    """What is wrong, if the machine lacks one of fw_describe's parts."""
    try:
        _native.describe_part(part)
    except UnavailableError as error:
        return str(error)
    return None
