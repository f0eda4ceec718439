"""What each array library needs beyond DLPack: its allocator, its stream and its generator.

A library is imported only once one of its arrays has been seen. python/native/kinds.c reads a
Kind's attributes once.
"""

import importlib
import random
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

from fusewire import _native
from fusewire.dtypes import BY_COMMON_NAME, BY_KEY, DTYPES, ML_DTYPES
from fusewire.errors import InvalidError, UnavailableError

HOST = -1  # in place of a GPU's number
DLPACK_GPUS = (2, 13)  # plain and managed memory
IS_READ_ONLY = 1
TYPE_CODE_SHIFT = 8  # of the true type code of floats that are exported as integers
SEED_LIMIT = 2**31 - 1
MOST_ENTRIES = 256

Integers = tuple[int, ...]
Maker = Callable[[Integers, Integers, Any], Any]  # of a shape, strides and a dtype
K = TypeVar("K")
V = TypeVar("V")


class Lazy(dict[K, V]):
    """A dict that fills itself, and empties when full, since a program may keep making types."""

    def __init__(self, make: Callable[[K], V]) -> None:
        self.make = make

    def __missing__(self, key: K) -> V:
        if len(self) >= MOST_ENTRIES:
            self.clear()
        value = self[key] = self.make(key)
        return value


def memory_order(shape: Integers, strides: Integers) -> tuple[list[int], list[int]]:
    """The row-major shape of a dense array's memory, and the transposition that undoes that."""
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    return [shape[axis] for axis in order], [order.index(axis) for axis in range(len(order))]


def dense_array(module: Any, shape: Integers, strides: Integers, dtype: Any) -> Any:
    if len(shape) < 2 or sorted(strides, reverse=True) == list(strides):
        return module.empty(shape, dtype)
    stored, axes = memory_order(shape, strides)
    return module.empty(stored, dtype).transpose(axes)


def numpy_dtype(name: str) -> Any:
    if BY_COMMON_NAME[name] in ML_DTYPES:
        importlib.import_module("ml_dtypes")  # which teaches NumPy the name
    return importlib.import_module("numpy").dtype(name)


class Kind:
    """Any producer of DLPack. Its results are NumPy's on the host, and CuPy's on a GPU."""

    exchange: object = None  # DLPack's C exchange API
    is_lazy: Callable[[Any], bool] | None = None  # whether memory does not hold the values
    is_freed: Callable[[Any], bool] | None = None
    read_only = False
    writes_legacy = False  # whether its unversioned capsules, which have no flags, may be written
    threads: Callable[[], int] | None = None  # how many a call on the CPU may use
    touch: Callable[[list[Any]], None] | None = None  # is told of the updated arrays
    finish: Callable[[list[Any]], None] | None = None  # may change the results

    def __init__(self) -> None:
        self.makers = Lazy(self.maker)
        self.dtypes: Lazy[int, Any] = Lazy(lambda key: self.dtype(DTYPES[BY_KEY[key]].common_name))

    def __repr__(self) -> str:
        return type(self).__name__

    def dtype(self, name: str) -> Any:
        return numpy_dtype(name)

    def maker(self, gpu: int) -> Maker:
        if gpu == HOST:
            return partial(dense_array, importlib.import_module("numpy"))
        cupy = importlib.import_module("cupy")

        def make(shape: Integers, strides: Integers, dtype: Any) -> Any:
            with cupy.cuda.Device(gpu):
                return dense_array(cupy, shape, strides, dtype)

        return make

    def stream(self, gpu: int) -> int:
        cupy = sys.modules.get("cupy")
        return int(cupy.cuda.get_current_stream(gpu).ptr) if cupy else 0

    def export(self, array: Any, stream: int) -> tuple[object, int]:
        """A capsule that is safe to use on `stream`, and what it leaves unsaid, as flags."""
        options = {"stream": stream or 1} if array.__dlpack_device__()[0] in DLPACK_GPUS else {}
        try:
            return array.__dlpack__(max_version=(1, 0), **options), 0
        except TypeError:
            return array.__dlpack__(**options), 0

    def host_copy(self, array: Any) -> Any:
        return importlib.import_module("numpy").from_dlpack(array, device="cpu").copy()

    def seed(self, gpu: int) -> Any:
        """Two i32 from the library's own generator."""
        module = importlib.import_module("numpy" if gpu == HOST else "cupy")
        if gpu == HOST:
            return module.random.randint(SEED_LIMIT, size=2, dtype="int32")
        with module.cuda.Device(gpu):
            return module.random.randint(SEED_LIMIT, size=2, dtype="int32")


class NumPy(Kind):
    writes_legacy = True

    def export(self, array: Any, stream: int) -> tuple[object, int]:
        flags = 0
        if array.dtype.type.__module__ == "ml_dtypes" and array.dtype.name in BY_COMMON_NAME:
            dtype = DTYPES[BY_COMMON_NAME[array.dtype.name]]
            array, flags = array.view(f"u{dtype.size}"), dtype.code << TYPE_CODE_SHIFT
        try:
            return array.__dlpack__(max_version=(1, 0)), flags
        except TypeError:  # before NumPy 2.1, which exports nothing that is read-only
            address, is_read_only = array.__array_interface__["data"]
        interface = {**array.__array_interface__, "data": (address, False)}
        alias = SimpleNamespace(__array_interface__=interface, owner=array)
        return sys.modules["numpy"].asarray(alias).__dlpack__(), flags | IS_READ_ONLY * is_read_only

    def host_copy(self, array: Any) -> Any:
        return array.copy()


class CuPy(Kind):
    writes_legacy = True

    def host_copy(self, array: Any) -> Any:
        return array.get()


class Torch(Kind):
    writes_legacy = True

    def __init__(self) -> None:
        super().__init__()
        self.torch = torch = importlib.import_module("torch")
        self.exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        self.threads = torch.get_num_threads
        self.is_lazy = torch.Tensor.is_neg
        self.is_freed = lambda tensor: bool(tensor.untyped_storage().data_ptr() == 0)
        # Autograd must learn that a tensor which it saved has changed.
        self.touch = torch._C._increment_version

    def dtype(self, name: str) -> Any:
        return getattr(self.torch, name)

    def device(self, gpu: int) -> Any:
        return self.torch.device("cpu") if gpu == HOST else self.torch.device("cuda", gpu)

    def maker(self, gpu: int) -> Maker:
        torch, device = self.torch, self.device(gpu)
        if gpu != HOST:
            torch.cuda.init()
        # Inductor's allocators skip the dispatcher, and use the current device.
        quick: Maker | None = getattr(
            torch._C._dynamo.guards, f"_empty_strided_{device.type}", None
        )
        if quick and (gpu == HOST or (gpu == 0 and torch.cuda.device_count() == 1)):
            return quick

        def make(shape: Integers, strides: Integers, dtype: Any) -> Any:
            if quick and torch._C._cuda_getDevice() == gpu:
                return quick(shape, strides, dtype)
            return torch.empty_strided(shape, strides, dtype=dtype, device=device)

        return make

    def stream(self, gpu: int) -> int:
        return int(self.torch.cuda.current_stream(gpu).cuda_stream)

    def export(self, array: Any, stream: int) -> tuple[object, int]:
        return super().export(array.detach(), stream)

    def host_copy(self, array: Any) -> Any:
        return array.detach().to("cpu", copy=True)

    def seed(self, gpu: int) -> Any:
        # A kernel of PyTorch's draws it, which a captured graph repeats with a new offset.
        return self.torch.randint(SEED_LIMIT, (2,), dtype=self.torch.int32, device=self.device(gpu))


class Unfinished:
    """A JAX result in memory order, which nothing else can see while it is written."""

    def __init__(self, array: Any, axes: list[int], gpu: int) -> None:
        self.array, self.axes, self.gpu = array, axes, gpu

    def __dlpack__(self, **options: Any) -> Any:
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()


class Jax(Kind):
    """JAX shows no stream, so a call runs on the default one and waits for it."""

    read_only = True

    def __init__(self) -> None:
        super().__init__()
        self.jax = importlib.import_module("jax")
        self.finish = self.hand_over

    def device(self, gpu: int) -> Any:
        if gpu == HOST:
            return self.jax.local_devices(backend="cpu")[0]
        devices = self.jax.local_devices(backend="cuda")
        return next(device for device in devices if device.local_hardware_id == gpu)

    def maker(self, gpu: int) -> Maker:
        device = self.device(gpu)

        def make(shape: Integers, strides: Integers, dtype: Any) -> Any:
            if self.jax.dtypes.canonicalize_dtype(dtype) != dtype:
                raise InvalidError(f"a result is {dtype}, which needs jax_enable_x64")
            stored, axes = memory_order(shape, strides)
            array = self.jax.numpy.empty(stored, dtype, device=device)
            return Unfinished(array.block_until_ready(), axes, gpu)

        return make

    def stream(self, gpu: int) -> int:
        return 0

    def hand_over(self, results: list[Any]) -> None:
        if results and results[0].gpu != HOST:
            _native.synchronize(results[0].gpu)
        results[:] = [
            made.array if made.axes == sorted(made.axes) else made.array.transpose(made.axes)
            for made in results
        ]

    def host_copy(self, array: Any) -> Any:
        return importlib.import_module("numpy").array(array)

    def seed(self, gpu: int) -> Any:
        """JAX has no global generator, so Python's stands in."""
        words = [random.randrange(SEED_LIMIT) for _ in range(2)]
        return self.jax.numpy.array(words, "int32", device=self.device(gpu))


@cache
def kind_in(package: str) -> Kind:
    kinds = {"numpy": NumPy, "cupy": CuPy, "torch": Torch, "jax": Jax}
    return kinds.get(package, Kind)()


def find_kind(array_type: type) -> Kind | None:
    bases = [(base.__module__.partition(".")[0], base.__name__) for base in array_type.__mro__]
    if not hasattr(array_type, "__dlpack__") or ("numpy", "generic") in bases:
        return None
    packages = ["jax" if package == "jaxlib" else package for package, _ in bases]
    return kind_in(next((p for p in packages if p in ("torch", "numpy", "cupy", "jax")), ""))


BY_TYPE = Lazy(find_kind)


def default_kind(gpu: int) -> Kind:
    """For a call that has no arrays to go by: that of a library which the program has loaded."""
    for package in ("torch", "numpy") if gpu == HOST else ("torch", "cupy", "jax"):
        if package in sys.modules:
            return kind_in(package)
    if gpu != HOST:
        raise UnavailableError("results on a GPU need PyTorch, CuPy or JAX: import one first")
    return kind_in("numpy")


def current_gpu() -> int:
    """Where a call with no arrays runs by default."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch:
        return int(torch.cuda.current_device()) if torch.cuda.is_available() else HOST
    return int(cupy.cuda.Device().id) if cupy and cupy.cuda.is_available() else HOST


class Layout(NamedTuple):
    dtype: str
    shape: Integers
    strides: Integers
    gpu: int


def row_major(shape: Sequence[int]) -> Integers:
    strides = [1] * len(shape)
    for axis in reversed(range(1, len(shape))):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def layout_of(array: Any) -> Layout:
    key, shape, strides, gpu = _native.describe_array(array)
    if key not in BY_KEY:
        raise InvalidError(f"Fusewire lacks the dtype {getattr(array, 'dtype', key)}")
    return Layout(BY_KEY[key], shape, row_major(shape) if strides is None else strides, gpu)
