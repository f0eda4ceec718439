"""Seeded PyTorch programs, each run eagerly and under torch.compile.

usage: random_programs.py FIRST_SEED COUNT [DEVICE]

A program has views of every sort, in-place and `foreach` ops, and autograd with updates in both
passes. It is called three times, on arguments whose sizes, layouts and overlaps change.
"""

import contextlib
import gc
import itertools
import logging
import random
import sys
import warnings
from collections import Counter
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import fusewire.dynamo
from fusewire.dynamo.tracing import OVERLAP

VIEWS = """
    {a}[1:] | {a}[:-1] | {a}[::2] | {a}[n:] | {a}[..., :n] | {a}[..., 1::2] | {a}[0] | {a}[..., -1]
    {a}[None] | {a}.unsqueeze(-1) | {a}.squeeze() | {a}.mT | {a}.t() | {a}.movedim(0, -1)
    {a}.view(-1) | {a}.reshape(-1) | {a}.flatten(-2) | {a}.unflatten(0, (2, -1)) | {a}.contiguous()
    {a}.narrow(-1, 1, 2) | {a}.chunk(2)[1] | {a}.split(2, -1)[0] | {a}.unbind(0)[1] | {a}.detach()
    {a}.diagonal() | {a}.diagonal(1) | {a}.expand(2, *{a}.shape) | {a}[:1].expand_as({a})
    {a}.unfold(0, 2, 2) | {a}.unfold(-1, 2, 3) | {a}.unfold(-1, 2, 1) | {a}.view_as({a})
    {a}.as_strided((2, 2), (1, 2)) | {a}.as_strided((3,), (2,), 1)
    {a}.view(torch.int32).view({a}.dtype)
"""
VALUES = """
    {a} + {b} | {a} * {b} | {a} - {k} | {a} * {k} + n | {a}.clone() | {a}.flip(0) | {a}.roll(1, -1)
    {a}.sum(0) | {a} + {b}.sum() | {a}.cumsum(-1) | torch.cat([{a}, {b}]) | {a}.tril() | {a}.abs()
    torch.where({a} > {k}, {a}, {b}) | {a}[i] | {a}.index_select(-1, i) | {a} @ {b}.mT
    torch.zeros_like({a}) | {a}.masked_fill({a} > {k}, 1) | {a}.amax(-1, keepdim=True)
    {a}[i, i - 2] | {a}[i[:, None], ..., i] | {a}.take(i) | {a}.masked_scatter({a} > {k}, {b})
    region({a}, {b}) | torch.cond({a}.sum() > {k}, lambda x: x * 2, lambda x: x - 1, [{b} + 1])
"""
UPDATES = """
    {a}.add_({k}) | {a}.mul_({k}) | {a} += {b} | {a}.sub_({b}, alpha=2) | {a}.mul_({b}) | {a}.neg_()
    {a}.copy_({b}) | {a}.copy_({b} * 2) | {a}.add_({b}.sum()) | {a}.fill_({k}) | {a}.zero_()
    {a}.clamp_(max={k}) | {a}.relu_() | {a}.masked_fill_({a} > {k}, -1) | {a}.tril_()
    {a}.cumsum_(0) | {a}.copy_({a}.flip(0)) | {a}[0] = {k} | {a}[n] += 1 | {a}[1:] = {b}[:-1] * 2
    {a}[..., ::2] *= {k} | {a}[i] = {k} | {a}[i] += 1 | {a}[{a} > {k}] = 0 | {a}.fill_diagonal_({k})
    {a}.index_add_(0, i, {b}[:2] * 1) | {a}.index_copy_(-1, i, {b}[..., :2] + 1)
    {a}.index_fill_(0, i, {k}) | {a}.scatter_(-1, i.expand(*{a}.shape[:-1], 2), {k})
    {a}[i, i - 2] = {k} | {a}[i, ..., -i] = {b}[i, ..., i] + 1 | {a}[i[:, None], i] += {k}
    {a}[i, {b}[0] > {k}] = {k} | {a}[i[:, None], {b}[0] > {k}] = 1 | {a}.put_(i, {b}.take(i))
    {a}[({a}[..., 0] * 0 + 1).cumsum(-1) > 1] = {b}[1:] * 2 | {a}.masked_scatter_({a} > 0, {b} * 1)
    {a}.index_put_((i * 0, i), {b}[i, i], accumulate=True) | updating_region({a}, {b})
    torch.add({b}, {k}, out={a}) | scale_({a}, {k})
    torch._foreach_add_([{a}, {b}], {k}) | torch._foreach_mul_([{a}, {b}, {c}], {k})
    torch._foreach_add_([{a}, {b}], [{c}, {a}]) | torch._foreach_copy_([{a}, {b}], [{c}, {c}])
"""
WITH_GRADIENTS = """
    {a} * w | {a} + w.sum() | ({a} * w.sum()).abs() | {a} * {b}.clone() * w
    CountsBoth.apply({a}, {b}) | UpdatesBackward.apply({a}, {b}) | ReadsLate.apply({a}, {b})
"""
TEMPLATES = [
    [template.strip() for template in text.strip().replace("\n", "|").split("|")]
    for text in (VIEWS, VALUES, UPDATES, WITH_GRADIENTS)
]


class CountsBoth(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, count):
        ctx.count = count
        count.add_(1)
        return x * 2

    @staticmethod
    def backward(ctx, g):
        ctx.count.add_(3)
        return g * ctx.count.sum(), None


class UpdatesBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, total):
        ctx.save_for_backward(total)
        return x + 1

    @staticmethod
    def backward(ctx, g):
        ctx.saved_tensors[0].add_(g.sum())
        return g, None


class ReadsLate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.scale = scale
        return x - 1

    @staticmethod
    def backward(ctx, g):
        return g * ctx.scale.sum(), None


@torch.library.custom_op("random_programs::scale_", mutates_args=["x"])
def scale_(x: torch.Tensor, factor: int) -> None:
    x.mul_(factor)


@torch.compiler.nested_compile_region
def region(x, y):
    return x * 2 + y


@torch.compiler.nested_compile_region
def updating_region(x, y):
    x[1:] += y[:-1] * 2
    return x + 1


class Undefined(Exception):
    """Eager's result would depend on the order in which one kernel visits elements."""


def addresses(x):
    first = x.data_ptr() - x.storage_offset() * x.itemsize
    places = torch.arange(x.untyped_storage().nbytes() // x.itemsize) * x.itemsize + first
    return places.as_strided(x.shape, x.stride(), x.storage_offset()).flatten().tolist()


class RefusesRaces(TorchDispatchMode):
    def __init__(self, device):
        super().__init__()
        self.has_parallel_rows = device != "cpu"  # in a `foreach` op

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op._schema.is_mutable:
            given = [kwargs["out"], *args] if "out" in kwargs else args
            is_foreach = isinstance(given[0], list)
            lists = [x for x in given if isinstance(x, list)]
            rows = [*zip(*lists, strict=True)] if is_foreach else [tree_leaves(given)]
            if is_foreach and self.has_parallel_rows:
                for row, other in itertools.permutations(rows, 2):
                    if any(set(addresses(row[0])) & set(addresses(x)) for x in other):
                        raise Undefined
            if "out" in kwargs and kwargs["out"].shape != args[0].shape:
                raise Undefined  # to resize it is deprecated
            for destination, *operands in rows:
                written = addresses(destination)
                fills = op.overloadpacket.__name__ in ("fill_", "zero_")
                if len(set(written)) < len(written) and not fills:
                    raise Undefined
                for read in (addresses(x) for x in operands if torch.is_tensor(x)):
                    if read != written and set(read) & set(written):
                        raise Undefined
        return op(*args, **kwargs)


class Call(NamedTuple):
    shape: tuple
    places: list  # each argument's buffer, offset and strides
    n: int
    seed: int

    def arguments(self, dtype, device):
        """The buffers, and then the arguments, which are views of them."""
        data = torch.Generator().manual_seed(self.seed)
        buffers = [torch.randint(-3, 4, (600,), generator=data).to(device, dtype) for _ in "abc"]
        views = [buffers[b].as_strided(self.shape, s, at).detach() for b, at, s in self.places]
        w = torch.randint(1, 4, self.shape[-1:], generator=data).to(device, dtype)
        i = torch.randperm(2, generator=data).to(device)
        return buffers, [*views, w.requires_grad_(), i, self.n]


def random_strides(rng, shape):
    order, strides, step = [*range(len(shape))][::-1], [0] * len(shape), 1
    if rng.random() < 0.3:
        rng.shuffle(order)
    for axis in order:
        strides[axis] = step * (2 if rng.random() < 0.08 else 1)
        step = strides[axis] * shape[axis]
    return strides


def random_calls(rng):
    shape = rng.choice([(6,), (4, 4), (4, 4), (4, 6), (2, 4, 4)])
    layouts, calls, n = [random_strides(rng, shape) for _ in "abc"], [], 1
    for number in range(3):
        if number == 2 and rng.random() < 0.25:
            shape, n = tuple(size + 2 * (size > 2) for size in shape), 2
            layouts = [random_strides(rng, shape) for _ in "abc"]
        places = [(at, rng.choice([0, 0, 3]), strides) for at, strides in enumerate(layouts)]
        if rng.random() < 0.3:  # one buffer, with or without an overlap
            at = rng.choice([1, 2])
            places[at] = (0, rng.choice([0, 1, 2, 4, 250, 250]), layouts[at])
        calls.append(Call(shape, places, n, rng.getrandbits(30)))
    return calls


def define(lines, results):
    body = "".join(f"    {line}\n" for line in lines)
    source = f"def program(x0, x1, x2, w, i, n):\n{body}    return {', '.join(results)},\n"
    scope = {**globals()}
    exec(source, scope)
    return scope["program"], source


def outcome(function, call, dtype, device):
    """All that a caller can see, by name."""
    buffers, arguments = call.arguments(dtype, device)
    results = function(*arguments)
    storages = [x.untyped_storage().data_ptr() for x in (*buffers, arguments[3], *results)]
    seen = {"memory": [x.clone() for x in buffers]}
    for at, x in enumerate(results):
        seen[f"result {at}"] = x.detach().clone()
        seen[f"requires_grad {at}"] = x.requires_grad
        if x.numel():
            seen[f"strides {at}"] = [s for s, n in zip(x.stride(), x.shape, strict=True) if n > 1]
            seen[f"alias {at}"] = storages.index(storages[at + 4]), x.storage_offset()
    used = [x for at, x in enumerate(results) if x.requires_grad and call.seed >> 2 * at & 3]
    if used:
        sum(x.sum() * (at + 1) for at, x in enumerate(used)).backward()
        seen["gradient"] = arguments[3].grad
        seen["memory after the backward pass"] = buffers
    return seen


def eager_outcome(function, call, dtype, device):
    """None if eager refuses the call, or gives it no one meaning."""
    with contextlib.suppress(Undefined, RuntimeError, IndexError, ValueError):
        # A GPU would not survive a bad index, and this mode hides `foreach` writes from autograd.
        with RefusesRaces(device):
            outcome(function, call, dtype, "cpu")
        return outcome(function, call, dtype, device)
    return None


def random_program(rng, call, dtype, device):
    trains = rng.random() < 0.4
    lines, names = [], ["x0", "x1", "x2"]
    length = rng.randint(3, 9)
    while len(lines) < length:
        kind = rng.choices(range(4), [3, 2, 4, 2 * trains])[0]
        kind = 3 if trains and not lines else kind
        operands = {key: rng.choice(names + names[-2:]) for key in "abc"}
        line = rng.choice(TEMPLATES[kind]).format(k=rng.choice([-2, 1, 2, 3]), **operands)
        name = [f"v{len(lines)}"] * (kind != 2)
        line = " = ".join([*name, line])
        if trains and rng.random() < 0.08:
            line = f"with torch.no_grad(): {line}"
        if eager_outcome(define([*lines, line], names + name)[0], call, dtype, device):
            lines, names = [*lines, line], names + name
    results = rng.sample(names, rng.randint(0, 3)) + ["v0"] * trains + names[-1:]
    return define(lines, results)


def difference(seen, expected):
    for key, value in expected.items():
        try:
            torch.testing.assert_close(seen.get(key), value, rtol=1e-5, atol=1e-5, equal_nan=True)
        except (AssertionError, TypeError):
            return f"{key} is {seen.get(key)}, and in eager {value}"[:600]
    return None


def dynamo_refuses(function, calls, dynamic, dtype, device):
    """Whether it raises an error of its own, even with a back end that does nothing."""
    torch.compiler.reset()
    traced = torch.compile(function, backend="eager", dynamic=dynamic)
    try:
        for call in calls:
            if eager_outcome(function, call, dtype, device):
                outcome(traced, call, dtype, device)
    except Exception as error:
        return isinstance(error, torch._dynamo.exc.TorchDynamoException)
    return False


def check(seed, device, tally):
    """Gives a description of what differs from eager, if anything does."""
    rng = random.Random(seed)
    calls, dtype = random_calls(rng), rng.choice([torch.float32, torch.float64])
    function, source = random_program(rng, calls[0], dtype, device)
    dynamic = rng.choice([None, None, False, True])
    torch.compiler.reset()
    fused = torch.compile(function, backend="fusewire", dynamic=dynamic)
    for number, call in enumerate(calls):
        if not (expected := eager_outcome(function, call, dtype, device)):
            continue
        fusewire.dynamo.reset_report()
        try:
            fault = difference(outcome(fused, call, dtype, device), expected)
        except Exception as error:
            if dynamo_refuses(function, calls[: number + 1], dynamic, dtype, device):
                tally["programs that Dynamo refuses with any back end"] += 1
                return None
            fault = f"{type(error).__name__}: {error}"[:600]
        if fault:
            return f"seed {seed}, dynamic={dynamic}, call {number}: {fault}\n{call}\n{source}"
        report = fusewire.dynamo.report()
        tally["calls"] += 1
        tally["calls whose mutated arguments overlap"] += OVERLAP in report.eager_calls
        reasons = report.eager_calls.keys() - {OVERLAP}
        tally["other eager calls"] += bool(reasons)
        tally.update(f"  eager: {reason[:150]}" for reason in reasons)
        tally["ops compiled"] += report.compiled.total()
        tally["ops left to PyTorch"] += report.fallbacks.total()
    return None


def campaign(seeds, device):
    """Gives the faults, and counts of what ran how."""
    tally, faults = Counter(), []
    for seed in seeds:
        tally["programs"] += 1
        if fault := check(seed, device, tally):
            faults.append(fault)
            print(fault, flush=True)
    return faults, tally


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    gc.freeze()
    gc.set_threshold(50_000)  # collections would take much of the time
    first, count = map(int, sys.argv[1:3])
    faults, tally = campaign(range(first, first + count), (*sys.argv[3:], "cpu")[0])
    gc.unfreeze()
    print(*(f"{count:7} {what}" for what, count in tally.items()), sep="\n")
    print(f"{len(faults)} of {count} programs differ from eager")
    sys.exit(bool(faults))
