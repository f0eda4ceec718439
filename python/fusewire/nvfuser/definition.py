"""`FusionDefinition`."""

import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace, TracebackType
from typing import Any, NamedTuple, TypeVar

from fusewire import _native, validation
from fusewire.builder import Builder, Number, Value
from fusewire.dtypes import FLOATS
from fusewire.errors import InvalidError
from fusewire.fusion import Fusion, Gate, Inputs, Policy, Remedy, read_device
from fusewire.kinds import BY_TYPE, HOST, Torch, layout_of
from fusewire.nvfuser.datatypes import BY_NAME, DataType, dtype_name
from fusewire.nvfuser.layouts import compute_tensor_descriptor
from fusewire.nvfuser.ops import Ops
from fusewire.nvfuser.recording import Call, Recorder, Transcript, plain_number, recorded, replay
from fusewire.nvfuser.values import Index, Scalar, Tensor, Vector
from fusewire.nvfuser.views import Path, Sizes, Step, place, plan_view

Self = TypeVar("Self", bound="FusionDefinition")
T = TypeVar("T")
MOST_VARIANTS = 64
Contiguity = bool | Sequence[bool | None] | None


class Update(NamedTuple):
    value: Tensor
    destination: Value


def bases(tensor: Tensor, joins: bool = True) -> Iterator[tuple[Tensor, list[Step]]]:
    """The tensor and all that it is a view of, each with the steps from it, the last first."""
    steps: list[Step] = []
    yield tensor, steps
    while tensor._base is not None:
        tensor, step = (None if joins else tensor._unjoined) or (tensor._base, tensor._step)
        steps += [step] if step else []
        yield tensor, steps


def path_to(tensor: Tensor) -> Path | None:
    *_, (root, steps) = bases(tensor)
    return None if root._position is None else Path(root._position, tuple(reversed(steps)))


class FusionDefinition(Fusion, Recorder):
    """Records a fusion in nvFuser's API, inside `with FusionDefinition() as fd:`.

    A subclass may supply `definition` instead. `max_length` and the other arguments of the old
    spelling have no effect.
    """

    def __init__(
        self,
        id: int | None = None,
        max_length: int = 9999,
        use_multidevice_executor: bool = False,
        backend_type: object = None,
        *,
        on_hazard: Policy = "repair",
        repair: str | None = None,
        arch: str | None = None,
        reduction: Remedy | None = None,
        tmem: Gate | None = None,
    ) -> None:
        super().__init__(on_hazard, repair, arch, reduction, tmem)
        self._id = id
        self._fd = self
        self._defining = threading.RLock()  # held while `definition` runs
        self._fixed: dict[int, Any] = {}  # by input: its shape or its value, in a variant
        self._variants: dict[tuple[Any, ...], FusionDefinition] = {}  # replaced, never changed
        self._omitted: Sequence[int] | None = None  # the results that a variant leaves to aliases
        self.ops = Ops(self)
        self._clear_recording()

    def _clear_recording(self) -> None:
        self._builder = Builder("fusion")
        self._transcript = Transcript()
        self._is_started = False
        self._outputs: list[tuple[Tensor, Tensor]] = []  # each, and it with its stride order
        self._updates: dict[Path, Update] = {}
        self._aliases: dict[int, Path] = {}  # by result
        self._named_sizes: dict[str, tuple[int, int | None]] = {}  # an input, and its axis
        self._on_host: dict[int, str] = {}  # by input: its declaration as a scalar
        self._size_inputs: list[int] = []  # the positions of integer scalars
        self._setting_inputs: list[int] = []  # of scalars that an op needs as constants

    def __enter__(self: Self) -> Self:
        if self._is_started:
            raise InvalidError("a FusionDefinition records once; make a new one")
        self._is_started = self._transcript.is_open = True
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._transcript.is_open = False
        if kind is not None:
            return
        graph = self._builder.graph
        for value, destination in self._updates.values():
            graph.update(destination.id, self._as(value, destination.dtype).id)
        stored = {id(update.value): path for path, update in self._updates.items()}
        by_value = self._on_host.keys() - {path.position for path in self._updates}
        for number, (tensor, ordered) in enumerate(self._outputs):
            result = ordered._value
            if path := stored.get(id(tensor)):
                result = self._b.cast(result, self._updates[path].destination.dtype)
            path = path or path_to(ordered) or self._path_by_update(ordered, stored)
            if self._omitted is None and path and path.position not in by_value:
                self._aliases[number] = path
            if number not in (self._omitted or ()):
                graph.output(result.id)
        self._seed_position = self._builder.seed_position
        # A host tensor is passed by value, which a GPU can use, unless it is updated.
        text = graph.text()
        for position in by_value:
            text = text.replace(self._on_host[position] + "[]", self._on_host[position], 1)
        self._finish("<fusion>", text)

    def _path_by_update(self, tensor: Tensor, stored: dict[int, Path]) -> Path | None:
        """A view of a value that is stored is that view of its destination."""
        for base, steps in bases(tensor, joins=False):
            path = stored.get(id(base))
            if path and self._updates[path].destination.dtype == base._value.dtype:
                return Path(path.position, (*path.steps, *reversed(steps)))
        return None

    def _is_plain(self) -> bool:
        return super()._is_plain() and not self._setting_inputs and not self._aliases

    def definition(self) -> None:
        raise InvalidError("nothing is defined: use `with FusionDefinition() as fd:`")

    def _finished_graph(self) -> _native.Graph:
        if self._graph is None and type(self).definition is not FusionDefinition.definition:
            with self._defining:
                if not self._is_started:
                    self._record_definition()
        return super()._finished_graph()

    def _record_definition(self) -> None:
        try:
            with self:
                self.definition()
        finally:
            if self._graph is None:  # so that the next call tries again
                self._clear_recording()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy records the same calls, and keeps what a subclass has added."""
        self._finished_graph()
        ours = vars(FusionDefinition())
        added = {key: value for key, value in vars(self).items() if key not in ours}
        return restore, (type(self), self._id, self._keywords(), self._transcript.calls), added

    # Variants: the same calls, recorded again with some of a call's sizes or scalars as constants

    def _specialised(self, inputs: list[Any]) -> Fusion | None:
        """With the call's sizes as constants: a computed 1 broadcasts, and -1 is inferred."""
        if self._omitted is not None:
            return None  # the aliases need those sizes too, so their owner does it
        try:
            fixed: dict[int, Any] = {at: operator.index(inputs[at]) for at in self._size_inputs}
            arrays = (at for at, (_, by_value, _) in enumerate(self._roles) if not by_value)
            fixed |= {at: layout_of(inputs[at]).shape for at in arrays}
        except Exception as error:
            raise InvalidError("an argument is not usable") from error
        return self._variant(fixed)

    def _value_of_input(self, position: int) -> Any:
        """None, until a call's value has a variant of its own."""
        if position not in self._fixed:
            self._setting_inputs.append(position)
        return self._fixed.get(position)

    def _serve(self, inputs: list[Any], call: Callable[[Fusion], T]) -> T:
        if not self._setting_inputs:
            return super()._serve(inputs, call)
        fixed: dict[int, Any] = {}
        for at in self._setting_inputs:
            try:
                fixed[at] = (operator.index if at in self._size_inputs else float)(inputs[at])
            except (TypeError, ValueError, RuntimeError) as error:
                raise InvalidError(f"input '{self._roles[at][0]}' must be a number") from error
        return self._variant(fixed)._serve(inputs, call)

    def _variant(
        self, fixed: dict[int, Any], omitted: tuple[int, ...] | None = None
    ) -> "FusionDefinition":
        key = omitted, *fixed.values()
        variant = self._variants.get(key)
        if variant is None:
            variant = FusionDefinition()
            variant._options, variant._fixed = self._options, self._fixed | fixed
            variant._omitted = omitted
            replay(self._transcript.calls, variant)
            self._variants = dict([*self._variants.items(), (key, variant)][-MOST_VARIANTS:])
        return variant

    def _all_programs(self) -> set[_native.Program]:
        variants = self._variants.values()
        return super()._all_programs().union(*(variant._all_programs() for variant in variants))

    # Aliases: a variant computes the other results, and the views that a call's strides forbid

    def _with_aliases(
        self, inputs: Inputs, gpu: int | None, call: Callable[[Fusion], T]
    ) -> tuple[T, dict[int, Callable[[], Any]]]:
        """Calls that variant. By result, what takes each alias."""
        flat = self._complete(inputs, gpu, draws=False)[0]

        def serve(fd: Any) -> tuple[T, dict[int, Callable[[], Any]]]:
            sizes = Sizes(fd._named_sizes, flat)
            try:
                takers = {n: t for n, path in fd._aliases.items() if (t := plan_view(path, sizes))}
            except Exception:
                fd._variant({}, ()).explain(inputs)  # names an argument that is at fault
                raise
            return call(fd._variant({}, tuple(takers))), takers

        return self._serve(flat, serve)

    def _results(self, inputs: Inputs, device: Any, method: str) -> list[Any]:
        gpu, options = (
            (None, {}) if device is None else (read_device(device)[1], {"device": device})
        )
        results: list[Any]
        results, takers = self._with_aliases(
            inputs, gpu, lambda fusion: getattr(fusion, method)(inputs, **options)
        )
        for number, take in takers.items():
            results.insert(number, take())
        return results

    def _has_aliases(self) -> bool:
        self._finished_graph()
        return bool(self._aliases)

    def _execute(self, inputs: Inputs, *, device: Any = None, **options: Any) -> list[Any]:
        if self._plain or not self._has_aliases():
            return Fusion._execute(self, inputs, device=device, **options)
        if options:
            self._apply_options(inputs, **options)
        return self._results(inputs, device, "execute")

    def validate(
        self,
        inputs: Inputs,
        reference_outputs: Inputs | None = None,
        *,
        device: Any = None,
        **options: Any,
    ) -> list[Any]:
        """Nothing computes an alias, so it is compared only with a reference that is given."""
        if not self._has_aliases():
            return super().validate(inputs, reference_outputs, device=device, **options)
        self._apply_options(inputs, **options)
        if reference_outputs is None:
            return self._results(inputs, device, "validate")
        results = self._results(inputs, device, "execute")
        validation.compare_results(results, list(reference_outputs))
        return results

    def _look(self, inputs: Inputs | None, *question: Any, **keywords: Any) -> str:
        if not self._has_aliases() or (inputs is None and question == ("emit", "graph")):
            return super()._look(inputs, *question, **keywords)
        if inputs is None:
            return self._variant({}, tuple(self._aliases))._look(None, *question, **keywords)
        return self._with_aliases(inputs, None, lambda f: f._look(inputs, *question, **keywords))[0]

    # Inputs

    def _next_name(self, letter: str, later: int = 0) -> str:
        return f"{letter}{self._transcript.names + later}"

    def define_tensor(self, *arguments: Any, **keywords: Any) -> Tensor:
        """`(shape, contiguity=False, dtype=Float, is_cpu=False, stride_order=[])`, or
        `(sizes, strides, dtype=Float, static_sizes=False, is_cpu=False)`.

        The fusion serves any strides, so those that are declared need not hold.
        """
        second = arguments[1] if len(arguments) > 1 else None
        has_strides = isinstance(second, Sequence) and any(type(item) is int for item in second)
        has_strides |= len(arguments) == 5 and isinstance(arguments[4], bool)
        if has_strides or "strides" in keywords or "static_sizes" in keywords:
            return self._define_strided(*arguments, **keywords)
        if "sizes" in keywords:
            keywords["shape"] = keywords.pop("sizes")
        return self._define_tensor(*arguments, **keywords)

    def _define_strided(
        self,
        sizes: Sequence[int],
        strides: Sequence[int],
        dtype: DataType = DataType.Float,
        static_sizes: bool = False,
        is_cpu: bool = False,
    ) -> Tensor:
        contiguity, order = compute_tensor_descriptor(sizes, strides)
        shape = [size if static_sizes or size == 1 else -1 for size in self._ints(sizes)]
        return self._define_tensor(
            shape=shape, contiguity=contiguity, dtype=dtype, is_cpu=is_cpu, stride_order=order
        )

    def _add_tensor(
        self,
        shape: Sequence[int],
        contiguity: Contiguity = False,
        dtype: DataType = DataType.Float,
        is_cpu: bool = False,
        stride_order: Sequence[int] = (),
    ) -> Tensor:
        sizes, name = self._ints(shape), self._next_name("T")
        if any(size < -1 for size in sizes):
            raise InvalidError(f"a size is -1 or more, and the shape is {sizes}")
        if isinstance(contiguity, Sequence) and len(contiguity) not in (0, len(sizes)):
            raise InvalidError(f"contiguity needs one entry for each of the {len(sizes)} axes")
        order = sorted(self._axis(place, len(sizes)) for place in self._list(stride_order))
        if order and order != list(range(len(sizes))):
            raise InvalidError(f"stride_order must rank each of the {len(sizes)} axes once")
        if is_cpu and sizes:
            raise InvalidError("is_cpu is only for a tensor of rank 0")
        position = self._b.input_count
        # An input's axis broadcasts only if it is declared 1.
        actual = {axis: n for axis, n in enumerate(self._fixed.get(position, ())) if n != 1}
        extents = [actual.get(a, f"{name}_{a}") if n == -1 else n for a, n in enumerate(sizes)]
        value = self._b.input(name, dtype_name(dtype), extents)
        self._named_sizes |= {f"{name}_{axis}": (position, axis) for axis in range(len(sizes))}
        if is_cpu:
            self._on_host[position] = f"{name}: {value.dtype}"
        return Tensor(self, value, position)

    _add_tensor.__name__ = "define_tensor"
    _define_tensor = recorded(_add_tensor)

    def from_pytorch(self, tensor: Any, static_sizes: bool = False) -> Tensor:
        """An input like this array, of any library."""
        dtype, shape, strides, gpu = layout_of(tensor)
        is_cpu = gpu == HOST and not shape and isinstance(BY_TYPE[type(tensor)], Torch)
        return self._define_strided(shape, strides, BY_NAME[dtype], static_sizes, is_cpu)

    def _add_scalar(self, dtype: str, later: int = 0) -> Scalar:
        name, position = self._next_name("S", later), self._b.input_count
        if dtype in (*FLOATS, "bool", "u64"):
            return Scalar(self, self._b.input(name, dtype, None), position=position)
        self._size_inputs.append(position)
        self._named_sizes[name] = position, None
        value = self._b.cast(self._b.input(name, "i64", None), dtype)  # only an i64 can be a size
        return Scalar(self, value, size=self._fixed.get(position, name), position=position)

    @recorded
    def define_scalar(
        self, value: Number | DataType | None = None, dtype: DataType | None = None
    ) -> Scalar:
        """With no value, an input."""
        if isinstance(value, DataType):
            value, dtype = None, value
        if value is None:
            return self._add_scalar(dtype_name(dtype, "f64"))
        name = dtype_name(dtype, self._dtype(value))
        node, number = self._as(value, name), plain_number(value)
        if name in FLOATS or name == "bool":
            return Scalar(self, node, float(number) if name in FLOATS else bool(number))
        return Scalar(self, node, int(number), int(number))

    @recorded
    def define_constant(self, value: Number, dtype: DataType | None = None) -> Scalar:
        return self.define_scalar(value, dtype)

    @recorded
    def define_vector(
        self,
        size: int | Sequence[Index] | None = None,
        dtype: DataType = DataType.Int,
        *,
        values: Sequence[Index] | None = None,
    ) -> Vector:
        """So many Int inputs, or these values."""
        given = size if values is None else values
        if not isinstance(given, Sequence):
            return Vector(self._add_scalar("i64", later) for later in range(self._int(given)))
        return Vector(
            Scalar(self, self._own(item), item._constant, self._size(item))
            if isinstance(item, Scalar)
            else self.define_scalar(self._int(item))
            for item in given
        )

    # Outputs

    def _update(self, value: Tensor, destination: Tensor) -> None:
        old, new = self._tensor(destination), self._tensor(value)
        *_, (root, _) = bases(destination)
        if not (path := path_to(destination)):
            raise InvalidError(f"{destination!r} is not an input or a view of one")
        pairs = zip(old.shape, new.shape, strict=False)
        if old.rank != new.rank or any(type(a) is type(b) is int and a != b for a, b in pairs):
            raise InvalidError(f"{value!r} does not have the shape of {destination!r}")
        update = Update(value, place(self._b, root._value, path.steps))
        if not path.steps:  # it covers any update of a part
            self._updates = {p: u for p, u in self._updates.items() if p.position != path.position}
        self._updates[path] = update

    @recorded
    def add_output(
        self,
        output: Tensor,
        alias_input: Tensor | Sequence[int] | None = None,
        stride_order: Sequence[int] | None = None,
    ) -> None:
        """Returns a tensor, or stores it into `alias_input`, or that view, when the call ends."""
        if isinstance(alias_input, Tensor):
            return self._update(output, alias_input)
        order = alias_input if stride_order is None else stride_order
        ordered = output if order is None else self.ops.stride_order(output, order)
        self._tensor(ordered)
        self._outputs.append((output, ordered))

    # Looking at it

    def id(self) -> int | None:
        return self._id

    def _function_name(self) -> str:
        return "nvfuser_fusion" + ("" if self._id is None else f"_id{self._id}")

    def __repr__(self) -> str:
        body = "".join(f"    {line}\n" for line in self._transcript.lines or ["pass"])
        return f"def {self._function_name()}(fd : FusionDefinition) -> None :\n{body}"

    def _definition_script(self) -> str:
        self._finished_graph()
        return (
            f"from fusewire import DataType, FusionDefinition\n\n{self!r}\n"
            f"with FusionDefinition({', '.join(self._keyword_texts())}) as fd:\n"
            f"    {self._function_name()}(fd)\n"
        )

    def fusion_ir(self) -> str:
        return self.emit("graph")

    def cuda_code_for(self, inputs: Inputs, **options: object) -> str:
        return self.emit("cuda", inputs)

    def last_cuda_code(self, **options: object) -> str:
        """For contiguous arguments of a default size: a call leaves no record of its own."""
        return self.emit("cuda")

    @property
    def fec(self) -> SimpleNamespace:
        return SimpleNamespace(get_cuda_kernel=self.cuda_code_for)

    @property
    def fusion(self) -> SimpleNamespace:
        return SimpleNamespace(print_math=self.fusion_ir)


def restore(
    kind: type[FusionDefinition], id: int | None, options: dict[str, Any], calls: list[Call]
) -> FusionDefinition:
    """As `pickle` does, it calls no method of a subclass."""
    fd = FusionDefinition(id, **options)
    replay(calls, fd)
    fd.__class__ = kind
    return fd
