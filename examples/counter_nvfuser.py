"""The counter fusion, as a script for nvFuser.

usage: python -m fusewire.nvfuser examples/counter_nvfuser.py [cuda]
"""

import sys
from typing import Any

from nvfuser_direct import DataType, FusionDefinition

with FusionDefinition() as fd:
    a = fd.define_tensor(shape=[-1], contiguity=[True], dtype=DataType.Float)
    b = fd.define_tensor(shape=[-1], contiguity=[True], dtype=DataType.Float)
    old = fd.define_tensor(shape=[], contiguity=[], dtype=DataType.Float)
    new = fd.ops.add(old, fd.define_scalar(1.0))
    step = fd.ops.broadcast_in_dim(new, shape=a.shape(), broadcast_dims=[])
    fd.add_output(new, old)
    fd.add_output(fd.ops.add(a, fd.ops.mul(b, step)))

values = [1.0, 2.0, 3.0], [10.0, 20.0, 30.0], 0.0
inputs: list[Any]
if sys.argv[1:] == ["cuda"]:
    import torch

    inputs = [torch.tensor(value, device="cuda") for value in values]
else:
    import numpy

    inputs = [numpy.array(value, "float32") for value in values]

for _ in range(2):
    (out,) = fd.execute(inputs)
    print(f"c = {inputs[2].item()}, out = {out.tolist()}")
