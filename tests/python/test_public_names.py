"""The names that users may rely on. One that is added here must be kept for good."""

import dataclasses

import pytest

import fusewire
import fusewire.nvfuser

FUSION = """compiled_kernels emit execute explain last_repro_script launches raise_faults repro
    repro_script_for validate"""
DEFINITION = """add_output cuda_code_for define_constant define_scalar define_tensor define_vector
    definition fec from_pytorch fusion fusion_ir id last_cuda_code ops"""


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_packages():
    names = """AliasError DataType Error Finding FindingError Fusion FusionDefinition InvalidError
        OutOfMemoryError OutOfRangeError Simulation Site TensorMap UnavailableError
        UnsupportedError parse simulate"""
    assert fusewire.__all__ == names.split()
    names = """DataType FusionDefinition Scalar Tensor Vector compute_contiguity
        compute_tensor_descriptor install"""
    assert fusewire.nvfuser.__all__ == names.split()


def test_fusions_and_their_values():
    with fusewire.FusionDefinition() as fd:
        tensor, scalar = fd.define_tensor([-1]), fd.define_scalar()
    assert public(fusewire.parse(fd.fusion_ir())) == {*FUSION.split()}
    assert public(fd) == {*FUSION.split(), *DEFINITION.split()}
    assert public(tensor) == {"dtype", "ndim", "shape", "size"}
    assert public(scalar) == {"dtype"}


@pytest.mark.parametrize(
    "record, fields",
    [
        (fusewire.Finding, "kind space argument element offset text sites"),
        (fusewire.Simulation, "findings steps completed truncated"),
        (fusewire.Site, "block thread action instruction file line ptx_line"),
        (fusewire.TensorMap, "array box swizzle_bytes"),
    ],
)
def test_the_records(record, fields):
    assert [field.name for field in dataclasses.fields(record)] == fields.split()
