"""What the real cuBLASLt gives. Run as a program, this prints a digest of some products."""

import hashlib
import os
import subprocess
import sys

import pytest
import torch

import fusewire

pytestmark = pytest.mark.usefixtures("gpu")

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
EMULATION = {
    "CUBLAS_EMULATE_SINGLE_PRECISION": "1",
    "CUBLAS_EMULATE_DOUBLE_PRECISION": "1",
    "CUBLAS_EMULATION_STRATEGY": "eager",
}
SETTINGS = [EMULATION, {"NVIDIA_TF32_OVERRIDE": "1"}, {"NVIDIA_TF32_OVERRIDE": "0"}]


def linear(name):
    inputs = f"a: {name}[B, M, K], b: {name}[K, N], c: {name}[N]"
    return fusewire.parse(f"fusion f({inputs}) {{\n y = matmul(a, b, c)\n return y\n}}\n")


def among_nans(shape, dtype, transposed=False):
    """Small integers, whose sums are exact in f32."""
    *batch, rows, columns = shape
    if transposed:
        return among_nans((*batch, columns, rows), dtype).mT
    memory = torch.full((*batch, rows + 1, columns + 2), torch.nan, dtype=dtype, device="cuda")
    return memory[..., :rows, 1:-1].copy_(torch.randint(-4, 5, shape))


@pytest.mark.parametrize("name", ["f16", "bf16"])
@pytest.mark.parametrize("forms", ["NN", "NT", "TN", "TT"])
def test_a_padded_product_is_rounded_once(name, forms):
    a = among_nans((2, 1021, 1027), DTYPES[name], forms[0] == "T")
    b = among_nans((1027, 1035), DTYPES[name], forms[1] == "T")
    c = among_nans((1, 1035), DTYPES[name])[0]
    fusion = linear(name)
    assert fusion.launches([a, b, c]) == 3
    exact = a.double() @ b.double() + c.double()
    assert torch.equal(fusion.execute([a, b, c])[0], exact.to(DTYPES[name]))


@pytest.mark.parametrize("forms", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize(
    "sides",
    [(1, 12003, 768), (64, 12003, 771), (1, 768, 12003), (2053, 4099, 16), (33, 401, 35)],
    ids=str,
)
def test_a_thin_or_small_product_is_rounded_once(sides, forms):
    """Lines are aligned where the sides allow it, so that a large operand stays in place."""

    def integers(form, rows, columns):
        if form == "T":
            return integers("N", columns, rows).mT
        return torch.randint(-4, 5, (rows, columns), device="cuda").bfloat16()

    rows, depth, columns = sides
    a, b = integers(forms[0], rows, depth)[None], integers(forms[1], depth, columns)
    c = integers("N", 1, columns)[0]
    exact = a.double() @ b.double() + c.double()
    assert torch.equal(linear("bf16").execute([a, b, c])[0], exact.bfloat16())


@pytest.mark.parametrize("name", DTYPES)
def test_the_address_of_the_bias_changes_no_bit(name):
    a, b, c = (
        torch.randn(shape, dtype=DTYPES[name], device="cuda")
        for shape in [(1, 64, 4096), (4096, 512), (512,)]
    )
    fusion, memory = linear(name), c.new_empty(1024)
    (expected,) = fusion.execute([a, b, c])
    for offset in (16, 32, 64, 128):
        moved = memory[offset // c.element_size() :][:512].copy_(c)
        assert torch.equal(fusion.execute([a, b, moved])[0], expected)


def print_digests():
    """PyTorch multiplies nothing here, since the settings would reach it too."""
    torch.manual_seed(0)
    for name, dtype in DTYPES.items():
        for rows in (3, 2048):
            shapes = [(1, rows, 2048), (2048, 2048), (2048,)]
            inputs = [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]
            try:
                result = linear(name).execute(inputs)[0].view(torch.uint8).cpu().numpy()
                print(name, rows, hashlib.sha256(result.tobytes()).hexdigest())
            except fusewire.Error as error:
                print(name, rows, error)


def test_no_setting_of_the_library_changes_a_bit_unnoticed():
    names = {name for setting in SETTINGS for name in setting}
    plain = {name: value for name, value in os.environ.items() if name not in names}
    runs = [
        subprocess.Popen(
            [sys.executable, __file__], env=plain | setting, stdout=subprocess.PIPE, text=True
        )
        for setting in [{}, *SETTINGS]
    ]
    expected, *others = (run.communicate()[0].splitlines() for run in runs)
    assert [run.returncode for run in runs] == [0] * len(runs)
    assert [len(line.split()) for line in expected] == [3] * 2 * len(DTYPES), expected
    for setting, lines in zip(SETTINGS, others, strict=True):
        for line, usual in zip(lines, expected, strict=True):
            if setting is EMULATION and usual.startswith("f64"):
                assert "unset CUBLAS_EMULATE_DOUBLE_PRECISION" in line
            else:
                assert line == usual, setting


if __name__ == "__main__":
    print_digests()
