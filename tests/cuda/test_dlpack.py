"""The corners of DLPack that no installed library shows, from a producer written with ctypes."""

import ctypes as c
import mmap

import numpy as np
import pytest

import fusewire

CPU, CUDA, PINNED, ROCM, MANAGED = 1, 2, 3, 10, 13
READ_ONLY, IS_COPIED, IS_PADDED = 1, 2, 4
NAME = b"dltensor_versioned"
NEGATE = "fusion f(x: f32[N, 2]) {\n  update x = neg(x)\n}"


class Managed(c.Structure):
    _fields_ = [
        ("version", c.c_uint32 * 2),
        ("context", c.c_void_p),
        ("deleter", c.c_void_p),
        ("flags", c.c_uint64),
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    ]


new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)


class Producer:
    """The last 6 of 8 floats as [3, 2], by a byte offset and with no strides."""

    def __init__(self, device=CPU, version=(1, 0), flags=0, lanes=1):
        self.memory = np.arange(8, dtype=np.float32)
        self.shape = (c.c_int64 * 2)(3, 2)
        self.managed = Managed(version, flags=flags, data=self.memory.ctypes.data, ndim=2)
        self.managed.device, self.managed.shape = (device, 0), self.shape
        self.managed.code, self.managed.bits, self.managed.lanes = 2, 32, lanes
        self.managed.byte_offset = 8
        self.capsules = []

    def __dlpack_device__(self):
        return tuple(self.managed.device)

    def __dlpack__(self, **options):
        self.options = options
        self.capsules.append(new_capsule(c.addressof(self.managed), NAME, None))
        return self.capsules[-1]


def negate(producer):
    fusewire.parse(NEGATE).execute([producer], device="reference")


@pytest.mark.parametrize(
    "how", [{}, {"device": PINNED}, {"version": (1, 99)}, {"flags": IS_PADDED}], ids=str
)
def test_host_memory_is_updated_where_it_lies(how):
    producer = Producer(**how)
    negate(producer)
    assert producer.memory.tolist() == [0, 1, -2, -3, -4, -5, -6, -7]
    assert producer.options == {"max_version": (1, 0)}
    # A capsule that keeps its name is released by its own destructor.
    assert all(NAME.decode().join('""') in repr(capsule) for capsule in producer.capsules)


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({"version": (2, 0)}, "it speaks DLPack 2, not 1"),
        ({"flags": READ_ONLY}, "read-only"),
        ({"flags": IS_COPIED}, "a copy of the caller's tensor"),
        ({"lanes": 4}, "4 lanes"),
        ({"device": ROCM}, "device type 10"),
    ],
    ids=str,
)
def test_what_cannot_be_updated_is_refused(how, words):
    producer = Producer(**how)
    with pytest.raises(fusewire.Error, match=words):
        negate(producer)
    assert producer.memory.tolist() == list(range(8))


class Legacy(Producer):
    """From before DLPack 1.0, when a capsule could not say that its memory is read-only."""

    def __init__(self, memory):
        super().__init__()
        self.memory = np.frombuffer(memory, np.float32)
        self.managed.data = self.memory.ctypes.data

    def __dlpack__(self, stream=None):
        return new_capsule(c.addressof(self.managed) + Managed.data.offset, b"dltensor", None)


@pytest.mark.parametrize("is_mapped", [False, True])
def test_a_legacy_capsule_of_an_unknown_library_is_only_read(is_mapped, tmp_path):
    memory = np.arange(8, dtype=np.float32).tobytes()
    if is_mapped:
        (tmp_path / "floats").write_bytes(memory)
        with open(tmp_path / "floats", "rb") as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    producer, y = Legacy(memory), np.zeros((3, 2), np.float32)
    text = "fusion f(y: f32[N, 2], x: f32[N, 2]) {\n  update y = neg(x)\n}"
    fusewire.parse(text).execute([y, producer], device="reference")
    with pytest.raises(fusewire.AliasError, match="read-only"):
        negate(producer)
    assert y.ravel().tolist() == [-2, -3, -4, -5, -6, -7]
    assert producer.memory.tolist() == list(range(8))


@pytest.mark.parametrize("device", [CUDA, MANAGED])
def test_a_gpu_producer_is_told_of_the_legacy_stream_as_1(device):
    producer = Producer(device)
    with pytest.raises(fusewire.InvalidError, match="is on GPU 0, but the call is on the CPU"):
        negate(producer)
    assert producer.options["stream"] == 1
