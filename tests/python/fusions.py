from pathlib import Path

from fusewire import DataType, FusionDefinition

ROOT = Path(__file__).parents[2]
COUNTER = (ROOT / "examples/counter_axpy.fw").read_text()


def counter(**options):
    with FusionDefinition(**options) as fd:
        a, b = (fd.define_tensor([-1], [True], DataType.Float) for _ in range(2))
        old = fd.define_tensor([], [], DataType.Float)
        new = fd.ops.add(old, fd.define_scalar(1.0))
        wide = fd.ops.broadcast_in_dim(new, a.shape(), [])
        fd.add_output(new, old)
        fd.add_output(fd.ops.add(a, fd.ops.mul(b, wide)))
    return fd


def define(function, *arrays, **options):
    """`function` takes `fd` and an input like each array, and returns the results."""
    with FusionDefinition(**options) as fd:
        results = function(fd, *map(fd.from_pytorch, arrays))
        for result in results if isinstance(results, tuple) else [results]:
            fd.add_output(result)
    return fd
