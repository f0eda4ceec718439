"""A fusion that is ready to run, however it was defined."""

import contextlib
import json
import operator
import re
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, Literal, TypeVar

from fusewire import _native, scripts, validation
from fusewire.errors import InvalidError, UnavailableError
from fusewire.kinds import BY_TYPE, HOST, Kind, NumPy, current_gpu, default_kind, kind_in
from fusewire.programs import Options, lack_of, program_for

T = TypeVar("T")
Inputs = Sequence[Any]
Policy = Literal["repair", "reject"]
Remedy = Literal["split", "cooperative"]
Gate = Literal["auto", "on", "off"]
IDLE_OPTIONS = {
    "profile",
    "capture_debug_output",
    "override_user_schedule",
    "_enable_options",
    "_disable_options",
}
REPRO_REDUCE = 2  # FW_REPRO_REDUCE


def flatten(inputs: Inputs) -> list[Any]:
    if not isinstance(inputs, list | tuple):
        raise InvalidError(f"the inputs must be a list or a tuple, and not {type(inputs)}")
    return [x for item in inputs for x in (item if isinstance(item, list | tuple) else [item])]


def read_device(device: Any) -> tuple[str, int | None]:
    """The back end, and the GPU's number or HOST, if the device names one."""
    if device is None:
        return "auto", None
    if hasattr(device, "__index__") and 0 <= device < 10_000:
        return "auto", operator.index(device)
    name = str(device)
    if name in ("sim", "reference"):
        return name, HOST
    if name in ("cpu", "cpu:0"):
        return "auto", HOST
    if name == "cuda":
        return "auto", max(current_gpu(), 0)
    if re.fullmatch(r"cuda:[0-9]{1,4}", name):
        return "auto", int(name[5:])
    raise InvalidError(
        f"unknown device {device!r}; the devices are cpu, cuda, cuda:N, sim and reference"
    )


class Fusion(_native.Executor):
    """Every read sees the inputs as they were at entry, and every update lands at exit."""

    def __init__(
        self,
        on_hazard: Policy = "repair",
        repair: str | None = None,
        arch: str | None = None,
        reduction: Remedy | None = None,
        tmem: Gate | None = None,
    ) -> None:
        if on_hazard not in ("repair", "reject"):
            raise InvalidError(f"on_hazard is 'repair' or 'reject', and not {on_hazard!r}")
        if tmem not in (None, "auto", "on", "off"):
            raise InvalidError(f"tmem is 'auto', 'on' or 'off', and not {tmem!r}")
        self._options = Options(
            on_hazard == "reject", repair=repair, arch=arch, reduction=reduction, tmem=tmem
        )
        self._graph: _native.Graph | None = None
        self._source: tuple[str, str | bytes] = "", ""  # its path and its text
        self._roles: list[tuple[str, bool, bool]] = []
        self._programs: dict[str, _native.Program] = {}
        self._seed_position: int | None = None
        self._plain = None  # the program that `execute` tries first
        self._saved_inputs: list[str] | None = None

    def _finish(self, path: str, text: str | bytes) -> None:
        graph = _native.Graph(path, text)
        self._source, self._roles = (path, text), graph.inputs()
        self._graph = graph  # only now, since another thread may then make a call
        if self._is_plain():
            self._plain = self._program("auto")

    def _is_plain(self) -> bool:
        """Whether its program takes a call's arguments, and gives its results, as they are."""
        has_arrays = not all(by_value for _, by_value, _ in self._roles)
        return has_arrays and self._seed_position is None

    def _finished_graph(self) -> _native.Graph:
        if self._graph is None:
            raise InvalidError("the fusion's definition is not finished")
        return self._graph

    def _program(self, backend: str) -> _native.Program:
        if backend not in self._programs:
            graph, options = self._finished_graph(), self._options._replace(backend=backend)
            self._programs.setdefault(backend, program_for(graph, self._source, options))
        return self._programs[backend]

    def _all_programs(self) -> set[_native.Program]:
        return set(self._programs.copy().values())  # another thread may add one

    def _place(self, inputs: list[Any], gpu: int | None) -> tuple[Kind, int]:
        """That of the first array."""
        roles = [role for at, role in enumerate(self._roles) if at != self._seed_position]
        if len(inputs) != len(roles):
            names = [f"'{name}'" for name, _, _ in roles]
            lack = (
                f"{names[len(inputs)]} is missing"
                if len(inputs) < len(roles)
                else f"they are [{', '.join(names)}]"
            )
            count = f"{len(roles)} input{'s' * (len(roles) != 1)}"
            raise InvalidError(f"the fusion takes {count}, but the call has {len(inputs)}: {lack}")
        for given, (name, by_value, _) in zip(inputs, roles, strict=True):
            kind = None if by_value else BY_TYPE[type(given)]
            try:
                if kind:
                    return kind, _native.describe_array(given)[3]
            except Exception as error:
                reason = str(error).partition("\n")[0]
                raise InvalidError(f"input '{name}' is not a usable array: {reason}") from error
        if gpu is None and any(isinstance(BY_TYPE[type(given)], NumPy) for given in inputs):
            return kind_in("numpy"), HOST
        gpu = current_gpu() if gpu is None else gpu
        return default_kind(gpu), gpu

    def _complete(
        self, inputs: Inputs, gpu: int | None, draws: bool
    ) -> tuple[list[Any], Kind, int]:
        """Adds the seed, if there is one."""
        self._finished_graph()
        flat = flatten(inputs)
        kind, found = self._place(flat, gpu)
        if self._seed_position is not None:
            seed = (
                kind.seed(found) if draws else kind.makers[found]((2,), (1,), kind.dtype("int32"))
            )
            flat.insert(self._seed_position, seed)
        return flat, kind, found if gpu is None else gpu

    def _specialised(self, inputs: list[Any]) -> "Fusion | None":
        """Another form of this fusion, for arguments that it refuses."""
        return None

    def _serve(self, inputs: list[Any], call: Callable[["Fusion"], T]) -> T:
        try:
            return call(self)
        except InvalidError:
            with contextlib.suppress(InvalidError):
                if other := self._specialised(inputs):
                    return call(other)
            raise

    def _run(self, backend: str, inputs: list[Any], kind: Kind, gpu: int) -> list[Any]:
        if backend == "auto" and gpu == HOST and (lack := lack_of("LLVM")):
            warnings.warn(f"{lack}. The slow reference evaluator runs instead", stacklevel=3)
            backend = "reference"
        return self._serve(inputs, lambda fusion: fusion._program(backend).run(inputs, gpu, kind))

    def _execute(self, inputs: Inputs, *, device: Any = None, **options: Any) -> list[Any]:
        """`execute`, for all but the plainest calls."""
        if options:
            self._apply_options(inputs, **options)
        backend, gpu = ("auto", None) if device is None else read_device(device)
        if self._plain and backend == "auto":
            try:
                return self._plain.run(inputs, gpu, None)
            except (InvalidError, UnavailableError):
                pass  # there may be another way
        return self._run(backend, *self._complete(inputs, gpu, draws=True))

    def _apply_options(
        self,
        inputs: Inputs,
        save_repro_inputs: bool = False,
        print_repro: bool = False,
        **rest: Any,
    ) -> None:
        if unknown := rest.keys() - IDLE_OPTIONS:
            raise InvalidError(f"there is no option '{min(unknown)}'")
        if save_repro_inputs:
            self._saved_inputs = scripts.inputs_like(flatten(inputs))
        if print_repro:
            print(self.repro_script_for(inputs))

    def raise_faults(self) -> None:
        """Raises OutOfRangeError now, as the next call would, if finished GPU work met one."""
        for program in self._all_programs():
            program.raise_faults()

    def compiled_kernels(self) -> int:
        """How many kernels have been built for calls so far, or found in the disk cache."""
        origins = {program.origin or program for program in self._all_programs()}
        return sum(origin.kernel_count() for origin in origins)

    def launches(self, inputs: Inputs | None = None) -> int:
        """How many kernels and library calls a call with these arguments queues, at most."""
        count: int = self.explain(inputs)["kernels"]
        return count

    def _look(
        self,
        inputs: Inputs | None,
        question: Literal["check", "emit", "repro"],
        detail: str = "",
        flags: int = 0,
    ) -> str:
        if inputs is None:
            return self._program("auto").look(None, question, detail, flags)
        flat = self._complete(inputs, None, draws=False)[0]
        return self._serve(flat, lambda f: f._program("auto").look(flat, question, detail, flags))

    def explain(self, inputs: Inputs | None = None) -> dict[str, Any]:
        """What `fusewire check --json` prints, for these arguments. It reads none of their data."""
        report: dict[str, Any] = json.loads(self._look(inputs, "check"))
        return report

    def emit(self, stage: str = "graph", inputs: Inputs | None = None) -> str:
        """What `fusewire emit --stage` prints."""
        return self._look(inputs, "emit", stage)

    def repro(self, inputs: Inputs | None = None, format: str = "fw", reduce: bool = False) -> str:
        """What `fusewire repro` prints: one file that repeats the call, overlaps included."""
        return self._look(inputs, "repro", format, REPRO_REDUCE * reduce)

    def validate(
        self,
        inputs: Inputs,
        reference_outputs: Inputs | None = None,
        *,
        device: Any = None,
        **options: Any,
    ) -> list[Any]:
        """Executes the fusion, and raises FindingError unless its results are near the reference.

        With none given, the reference evaluator makes one, which covers the updates too.
        """
        self._apply_options(inputs, **options)
        backend, gpu = read_device(device)
        flat, kind, gpu = self._complete(inputs, gpu, draws=True)
        if reference_outputs is not None:
            results = self._run(backend, flat, kind, gpu)
            validation.compare_results(results, list(reference_outputs))
            return results
        copies = [validation.host_copy(given) for given in flat]
        results = self._run(backend, flat, kind, gpu)
        expected = self._run("reference", copies, default_kind(HOST), HOST)
        validation.compare_results(results, expected)
        updated = [at for at, (_, _, is_updated) in enumerate(self._roles) if is_updated]
        # The copies are separate, so one misses what another update stored in the same memory.
        shared = {*chain(*_native.find_overlaps(tuple(flat[at] for at in updated)))}
        for at in (at for number, at in enumerate(updated) if number not in shared):
            validation.compare(f"input '{self._roles[at][0]}'", flat[at], copies[at])
        return results

    def _keywords(self) -> dict[str, Any]:
        """The options that are not the defaults."""
        given = {
            key: getattr(self._options, key) for key in ("repair", "arch", "reduction", "tmem")
        }
        given = {"on_hazard": "reject" if self._options.rejects else None} | given
        return {key: value for key, value in given.items() if value}

    def _keyword_texts(self) -> list[str]:
        return [f"{key}={value!r}" for key, value in self._keywords().items()]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy parses the text again, and so shares compiled code, but not index faults."""
        self._finished_graph()
        path, text = self._source
        return partial(parse, path=path, **self._keywords()), (text,)

    def __repr__(self) -> str:
        if self._graph is None:
            return super().__repr__()
        lines = "".join(f"    {line!r}\n" for line in self._graph.text().splitlines(keepends=True))
        return f"fusewire.parse({', '.join([f'({chr(10)}{lines})', *self._keyword_texts()])})"

    def _definition_script(self) -> str:
        return f"import fusewire\n\nfd = {self!r}\n"

    def repro_script_for(self, inputs: Inputs | None = None) -> str:
        """A script that defines the fusion, and runs it on random inputs laid out like these."""
        made = None if inputs is None else scripts.inputs_like(flatten(inputs))
        return scripts.script(self._definition_script(), made)

    def last_repro_script(self) -> str:
        if self._saved_inputs is None:
            raise InvalidError("last_repro_script needs an earlier save_repro_inputs=True")
        return scripts.script(self._definition_script(), self._saved_inputs)


def parse(
    text: str | bytes,
    on_hazard: Policy = "repair",
    *,
    path: str = "<text>",
    repair: str | None = None,
    arch: str | None = None,
    reduction: Remedy | None = None,
    tmem: Gate | None = None,
) -> Fusion:
    """Reads the text of a `.fw` file. `path` labels messages; the rest are as the flags."""
    if not isinstance(text, str | bytes):
        raise InvalidError(f"parse takes the text of a fusion, and not {type(text)}")
    fusion = Fusion(on_hazard, repair, arch, reduction, tmem)
    fusion._finish(str(path), text)
    return fusion
