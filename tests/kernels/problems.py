"""Attention fusions for each hand-written kernel, and a way to plant faults in those."""

import ctypes
import re
from functools import cache
from pathlib import Path

from command import COMMAND, fusewire


def attention(q, k, dtype="bf16", options="", lengths=False, call=""):
    """`q` and `k` are shapes. All sizes but the last are named."""
    more = ", n: i32[B]" if lengths else ""
    options = ", ".join(filter(None, [options, "key_lengths=n" * lengths, "lse=true"]))
    sizes = dict(B=q[0], H=q[1], Q=q[2], G=k[1], K=k[2])
    tensors = f"q: {dtype}[B, H, Q, {q[3]}], k: {dtype}[B, G, K, {k[3]}]"
    return (
        f"fusion attend({tensors}, v: {dtype}[B, G, K, {k[3]}]{more}) {{\n"
        f"  out, lse = attention(q, k, v, {options})\n  return out, lse\n}}\n"
        "call {\n" + "".join(f"  size {n} = {x}\n" for n, x in sizes.items()) + call + "}\n"
    )


def kernels_of(text, *words):
    """What runs each kernel of the plan: an intrinsic, a library, or generated code."""
    listing = fusewire("emit", "-", "--stage", "segments", *words, text=text).stdout
    return [by or "generated" for by in re.findall(r"^kernel \d+(?:, by (\w+))?", listing, re.M)]


TOP, BOTTOM = "causal=top_left", "causal=bottom_right"
HOPPER, AMPERE = ["attention_hopper"], ["attention_portable"]
# By name: the architecture, the kernels and the fusion. Each is ragged, and goes round its ring.
SMALL = {
    "hopper_64": ("sm_90a", HOPPER, attention((1, 1, 200, 64), (1, 1, 450, 64), "f16", BOTTOM)),
    "hopper_128": ("sm_90a", HOPPER, attention((1, 2, 130, 128), (1, 1, 520, 128), "bf16", BOTTOM)),
    "hopper_256": ("sm_90a", HOPPER, attention((2, 1, 40, 256), (2, 1, 250, 256), lengths=True)),
    "portable_128": ("sm_80", AMPERE, attention((1, 2, 150, 128), (1, 1, 170, 128), "f16", TOP)),
    "portable_256": ("sm_86", AMPERE, attention((2, 1, 90, 256), (2, 1, 70, 256), "bf16", BOTTOM)),
    "decode": (
        "sm_90a",
        ["attention_decode"] * 2,
        attention((3, 2, 1, 256), (3, 1, 900, 256), lengths=True),
    ),
    "decode_rows": (
        "sm_80",
        ["attention_decode"] * 2,
        attention((1, 11, 3, 64), (1, 1, 8500, 64), "bf16", BOTTOM),
    ),
}
# More tiles than an H100 has multiprocessors, so that a block goes on from one to the next.
MANY_TILES = attention((1, 135, 17, 128), (1, 1, 20, 128), "bf16", BOTTOM)
LONGER = {
    "many_tiles": MANY_TILES,
    "many_tiles_of_two_blocks": attention((1, 134, 17, 256), (1, 1, 81, 256), "bf16", BOTTOM),
    "a_short_section": attention((1, 5, 17, 256), (1, 5, 8000, 256), "bf16", TOP),
    "the_edge_of_the_diagonal": attention((1, 1, 32, 128), (1, 1, 18, 128), "bf16", TOP),
}

# Scales rows 32 to 47 of head 1 by a number that follows the order in which the warps get there.
VARYING = (
    "total = softmax.total(half), inverse = __fdividef(1, total);",
    "total = softmax.total(half);\n"
    "static __device__ u32 tickets;\n"
    "const int ticket = uniform(lane() == 0 ? atomicAdd(&tickets, 1) : 0);\n"
    "const float inverse = (head == 1 && query / 16 == 2 ? 1 + ticket % 97 : 1) / total;",
)


@cache
def nvrtc_path():
    return Path(re.search(r"/\S*libnvrtc\S*[^\s),]", fusewire("doctor", status=None).stdout)[0])


def compile_cubin(text, arch, path):
    """Has NVRTC compile the fusion as for a GPU, and gives the log of its ptxas."""
    source = fusewire("emit", "-", "--stage", "cuda", "--arch", arch, text=text).stdout
    for builtins in nvrtc_path().parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(builtins)
    nvrtc, program, size = ctypes.CDLL(nvrtc_path()), ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"fusewire.cu", 0, None, None)
    options = [f"-arch={arch}".encode(), b"--fmad=false", b"--ptxas-options=-v"]
    status = nvrtc.nvrtcCompileProgram(program, 3, (ctypes.c_char_p * 3)(*options))

    def fetch(what):
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        getattr(nvrtc, f"nvrtcGet{what}")(program, data := ctypes.create_string_buffer(size.value))
        return data.raw

    log = fetch("ProgramLog").decode()
    assert status == 0, log
    path.write_bytes(fetch("CUBIN"))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return log


def planting(old, new, folder):
    """The environment in which the command compiles its kernel with `new` for `old`."""
    return dict(
        FUSEWIRE_NVRTC=COMMAND.with_name("libplanting_nvrtc.so"),
        FUSEWIRE_CACHE_DIR=folder,
        LD_LIBRARY_PATH=f"{nvrtc_path().parent}:{COMMAND.parent}",
        PLANT_OLD=old,
        PLANT_NEW=new,
    )
