"""PyTorch's tensors at addresses that are no multiple of their elements' size."""

import pytest
import torch

import fusewire
from fusewire.programs import lack_of

NAMES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.float64: "f64"}
FUSIONS = {
    "update": (
        "x: T[300, 64], y: T[300, 64]",
        "update x = add(flip(x, dims=[0]), y)\n out = mul(x, y)",
    ),
    "rows": ("x: T[3, 20000]", "out = sub(x, max(x, dims=[1], keepdim=true))"),
    "product": ("x: T[40, 64], w: T[64, 72], b: T[72]", "out = matmul(x, w, b)"),
    "attention": (
        "q: T[1, 2, 128, 64], k: T[1, 2, 128, 64], v: T[1, 2, 128, 64]",
        "out = attention(q, k, v)",
    ),
}
SHAPES = {
    "update": [(300, 64)] * 2,
    "rows": [(3, 20000)],
    "product": [(40, 64), (64, 72), (72,)],
    "attention": [(1, 2, 128, 64)] * 3,
}


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    elif lack := lack_of("LLVM"):
        pytest.skip(lack)
    return request.param


class Unaligned:
    """A copy of a tensor, which PyTorch itself touches only as bytes."""

    def __init__(self, tensor, shift):
        self.memory = torch.zeros(shift + tensor.nbytes, dtype=torch.uint8, device=tensor.device)
        self.bytes = self.memory[shift:]
        self.bytes.copy_(tensor.flatten().view(torch.uint8))
        storage = self.memory.untyped_storage()[shift:]
        self.tensor = tensor.new_empty(0).set_(storage, 0, tensor.shape, tensor.stride())
        assert self.tensor.data_ptr() % tensor.element_size() != 0

    def read(self):
        return self.bytes.clone().view(self.tensor.dtype).view(self.tensor.shape)


def prepare(name, dtype, device):
    """The values are small integers, so that products are exact in any order."""
    inputs, lines = FUSIONS[name]
    text = f"fusion f({inputs.replace('T', NAMES[dtype])}) {{\n {lines}\n return out\n}}\n"
    torch.manual_seed(0)
    tensors = [torch.randint(-2, 3, shape).to(device, dtype) for shape in SHAPES[name]]
    return fusewire.parse(text), tensors, [Unaligned(x, 2 * i + 1) for i, x in enumerate(tensors)]


@pytest.mark.parametrize("dtype", NAMES, ids=NAMES.values())
@pytest.mark.parametrize("name", FUSIONS)
def test_alignment_changes_no_bit(device, name, dtype):
    fusion, tensors, copies = prepare(name, dtype, device)
    (actual,) = fusion.execute([copy.tensor for copy in copies])
    (expected,) = fusion.execute(tensors)
    assert torch.equal(actual, expected)
    assert all(torch.equal(copy.read(), x) for copy, x in zip(copies, tensors, strict=True))


@pytest.mark.parametrize("name", ["update", "product"])
def test_a_cuda_graph_captures_the_call(gpu, name):
    fusion, tensors, copies = prepare(name, torch.float16, "cuda")
    unaligned = [copy.tensor for copy in copies]
    fusion.execute(unaligned)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        (actual,) = fusion.execute(unaligned)
    graph.replay()
    graph.replay()
    for _ in range(3):
        (expected,) = fusion.execute(tensors)
    assert torch.equal(actual, expected)
    assert torch.equal(copies[0].read(), tensors[0])
