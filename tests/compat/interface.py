"""Lists all that programs may rely on, one fact to a line.

Run it to add what is new to released.txt. It never takes a line out.
"""

import enum
import importlib
import inspect
import re
import subprocess
from pathlib import Path

import cffi
from command import COMMAND, fusewire

ROOT = Path(__file__).parents[2]
LIBRARY = COMMAND.with_name("libfusewire.so")
RELEASED = Path(__file__).with_name("released.txt")
MODULES = "fusewire", "fusewire.nvfuser", "fusewire.dynamo"
CONSTRUCTED = "FusionDefinition", "TensorMap"  # users only receive the other classes


def output(*command, text=None):
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def exports(library):
    return set(output("nm", "--dynamic", "--defined-only", "--just-symbols", library).split())


def headers():
    text = "".join(path.read_text() for path in sorted((ROOT / "include").glob("*.h")))
    return re.sub(r"#include .*", "", text)


def declarations():
    ffi = cffi.FFI()
    ffi.cdef(output("cc", "-E", "-P", "-D__attribute__(x)=", "-", text=headers()))
    return ffi, ffi.dlopen(str(LIBRARY))


def c_facts():
    ffi, library = declarations()
    for name in re.findall(r"#define (FW_\w+)", headers()):
        yield f"macro {name}"
    for name in dir(library):
        value = getattr(library, name)
        if isinstance(value, int):
            yield f"constant {name} = {value}"
        else:
            yield f"function {ffi.typeof(value).cname.replace('(*)', f' {name}', 1)}"
    for name in ffi.list_types()[0]:
        kind = ffi.typeof(name)
        fields = dict(kind.fields or ()) if kind.kind == "struct" else {}
        yield f"type {name}"
        if fields and "struct_size" not in fields:
            yield f"type {name} has {ffi.sizeof(kind)} bytes"
        for label, field in fields.items():
            yield f"field {name}.{label} at {field.offset} is {field.type.cname}"


def parameter_facts(name, function):
    required = []
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        kind = parameter.kind
        if parameter.name in ("self", "cls"):
            continue
        if kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name} takes {kind.description} arguments"
            continue
        label = "_" if kind is parameter.POSITIONAL_ONLY else parameter.name
        if parameter.default is parameter.empty:
            required.append(label)
            continue
        fact = f"{name} takes {label}" + ("" if kind is parameter.KEYWORD_ONLY else f" at {place}")
        if isinstance(parameter.default, bool | int | float | str | enum.Enum):
            fact += f", by default {parameter.default}"
        yield fact
    yield f"{name} needs ({', '.join(required)})"


def object_facts(name, value):
    if inspect.isfunction(value) or inspect.ismethod(value):
        yield from parameter_facts(name, value)
    else:
        yield name
    if not inspect.isclass(value):
        return
    ours = [base for base in value.__mro__ if base.__module__.startswith("fusewire")]
    if issubclass(value, Exception):
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-3])
    members = {member for base in ours for member in vars(base)}
    members.update(member for base in ours for member in inspect.get_annotations(base))
    members.update(getattr(value, "__members__", ()))
    for member in members:
        if not member.startswith("_") or member == "__init__" and name.endswith(CONSTRUCTED):
            yield from object_facts(f"{name}.{member}", getattr(value, member, None))


def python_facts():
    seen = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            first = seen.setdefault(id(value), path)
            yield from object_facts(path, value) if first == path else [f"{path} is {first}"]
    with importlib.import_module("fusewire").FusionDefinition() as fd:
        for name in dir(fd.ops):
            if not name.startswith("_"):
                yield from object_facts(f"fd.ops.{name}", getattr(fd.ops, name))


def command_facts():
    for name in re.findall(r"^  ([a-z]+)  ", fusewire("--help").stdout, re.MULTILINE):
        for flag in re.findall(r"^  (--[a-z-]+)", fusewire(name, "--help").stdout, re.MULTILINE):
            yield f"{name} {flag}"


KINDS = {"C": c_facts, "Python": python_facts, "command": command_facts}


def current(kind):
    return {f"{kind}: {fact}" for fact in KINDS[kind]()}


def released():
    return set(RELEASED.read_text().splitlines())


if __name__ == "__main__":
    RELEASED.write_text(
        "".join(f"{line}\n" for line in sorted(released().union(*map(current, KINDS))))
    )
