"""FusionDefinition's aliases, its updates through views, and its long chains."""

import copy
import pickle
import random

import numpy as np
import pytest
from fusions import define

import fusewire
from fusewire import DataType, FusionDefinition


def ramp(*shape):
    return np.arange(np.prod(shape, dtype=int), dtype="f4").reshape(shape)


def layout(array):
    strides = [stride for n, stride in zip(array.shape, array.strides, strict=True) if n > 1]
    return array.ctypes.data, array.shape, strides


def random_view(rng, o, t, a, size):
    """The same view of a tensor and of an array. `size` makes an integer a size."""
    axis, n = rng.choice([*enumerate(a.shape)] or [(0, 0)])
    at = (slice(None),) * axis
    op = rng.choice("slice slice select permute reshape squeeze broadcast expand cast".split())
    if op == "slice" and n:
        start = rng.randrange(n)
        stop = rng.randint(start + 1, n + 2)
        starts, stops = [0] * a.ndim, list(t.shape())
        starts[axis], stops[axis] = size(start), size(stop)
        return o.slice(t, starts, stops), a[(*at, slice(start, stop))]
    if op == "select" and n:
        index = rng.randrange(-n, n)
        return o.select(t, size(index), axis), a[(*at, index, ...)]
    if op == "permute" and n:
        dims = rng.sample(range(a.ndim), a.ndim)
        return o.permute(t, [dim - a.ndim for dim in dims]), a.transpose(dims)
    if op == "reshape":
        first = rng.choice([k for k in range(1, a.size + 1) if a.size % k == 0])
        shape = [first, rng.choice([-1, a.size // first])]
        return o.reshape(t, [size(k) for k in shape]), a.reshape(shape)
    if op == "squeeze" and n == 1:
        return o.squeeze(t, [axis]), a.squeeze(axis)
    if op == "broadcast":
        return o.broadcast(t, [k == axis for k in range(a.ndim + 1)]), np.expand_dims(a, axis)
    if op == "expand":
        return o.expand(t, [size(2), *[-1] * a.ndim]), np.broadcast_to(a, (2, *a.shape))
    return o.cast(t, DataType.Float), a


def chain_of_views(seed):
    rng, memory = random.Random(seed), ramp(4, 6, 8)
    x = rng.choice([memory, memory.T, memory[::-1, 1:, ::2], memory[:, :1]])
    inputs, expected = [x], x
    with FusionDefinition() as fd:

        def size(number):
            if rng.random() < 0.6:
                return number
            inputs.append(number)
            return fd.define_scalar(DataType.Int)

        view = fd.from_pytorch(x, static_sizes=rng.random() < 0.3)
        for _ in range(rng.randint(1, 5)):
            view, expected = random_view(rng, fd.ops, view, expected, size)
        fd.add_output(view)
    return fd, inputs, expected


@pytest.mark.parametrize("seed", range(200))
def test_a_chain_of_views_aliases_as_numpys_does(seed):
    fd, inputs, expected = chain_of_views(seed)
    (result,) = fd.execute(inputs, device="reference")
    assert result.shape == expected.shape and (result == expected).all()
    if np.shares_memory(expected, inputs[0]):
        assert layout(result) == layout(expected)
    else:
        assert not np.shares_memory(result, inputs[0])


def column(fd, cache, k):
    return fd.ops.slice(cache, [0, 2], [cache.size(0), 3]), k * 2


def test_a_later_call_updates_the_input_through_a_returned_slice():
    cache, k = np.zeros((2, 4), "f4"), ramp(2, 1) + 1
    first = define(column, cache, k)
    with FusionDefinition() as second:
        part, new = second.from_pytorch(k), second.from_pytorch(k)
        second.add_output(second.ops.set(new), alias_input=part)
    second.execute(first.execute([cache, k], device=None, _enable_options=[]))
    assert cache.tolist() == [[0, 0, 2, 0], [0, 0, 4, 0]]


def test_copies_are_fresh_and_a_stride_order_copies_only_if_it_must():
    def results(fd, x):
        o = fd.ops
        views = x, o.real(x), o.stride_order(x, [1, 0]), o.stride_order(x, [0, 1])
        return *views, o.set(x), o.segment_set(x), o.permute(o.set(x), [1, 0]), o.clamp(x)

    fd = define(results, ramp(3, 4))
    for x, shared in (
        (ramp(3, 4), [0, 1, 2]),
        (ramp(4, 3).T, [0, 1, 3]),
        (ramp(3, 8)[:, 4:], [0, 1]),
    ):
        made = fd.execute([x])
        assert made[0] is x and made[2].strides == (16, 4) and made[3].strides == (4, 12)
        assert [at for at, result in enumerate(made) if np.shares_memory(result, x)] == shared
        assert all((result == x).all() for result in made[:6])


def step(fd, x):
    new = x + 100
    fd.add_output(new, x)
    o = fd.ops
    return x, new, o.select(x, 1, 0), o.select(new, 1, 1), o.set(x), o.reshape(x, [-1])


@pytest.mark.parametrize("method", ["execute", "validate"])
@pytest.mark.parametrize("clone", [lambda fd: fd, copy.deepcopy, pickle.dumps])
def test_aliases_of_an_updated_input_show_the_update_and_copies_do_not(method, clone):
    fd = clone(define(step, ramp(2, 3)))
    fd = pickle.loads(fd) if isinstance(fd, bytes) else fd
    for x in ramp(2, 3), ramp(3, 2).T:
        old = x.copy()
        itself, new, row, col, before, flat = getattr(fd, method)([x])
        assert itself is x and new is x and (x == old + 100).all() and (before == old).all()
        assert layout(row) == layout(x[1]) and layout(col) == layout(x[:, 1])
        assert (flat == (x if x.flags.c_contiguous else old).ravel()).all()


def test_an_alias_costs_no_kernel_and_is_checked_against_a_given_reference():
    x = ramp(2, 3)
    fd = define(lambda fd, x: fd.ops.reshape(x, [-1]), x)
    assert (fd.launches(), fd.launches([x]), fd.launches([x.T])) == (0, 0, 1)
    assert "return" in fd.fusion_ir()
    fd.validate([x], [ramp(6)], save_repro_inputs=True)
    assert "ops.reshape" in fd.last_repro_script() and fd.compiled_kernels() == 0
    with pytest.raises(fusewire.FindingError, match="6 wrong"):
        fd.validate([x], [ramp(6) + 1])


def test_bounds_from_a_call_wrap_and_clamp():
    with FusionDefinition() as fd:
        noise = fd.ops.uniform(0.0, 1.0, [2])  # whose seed is an input that the caller omits
        x, bounds = fd.define_tensor([-1]), fd.define_vector(2)
        fd.add_output(noise)
        fd.add_output(fd.ops.slice(x, bounds[:1], bounds[1:]))
    x = ramp(6)
    for start, stop in (1, 4), (-2, 99), (-99, -1), (4, 2), (7, 9):
        part = fd.execute([x, [start, stop]])[1]
        assert part.tolist() == x[start:stop].tolist()
        assert not part.size or layout(part) == layout(x[start:stop])


@pytest.mark.parametrize(
    "inputs",
    [
        [ramp(2, 3), 2, 6],
        [ramp(2, 3), -3, 6],
        [ramp(2, 3), 0, 7],
        [ramp(2, 3), 0.5, 6],
        [ramp(2, 3), "0", 6],
        [ramp(6), 0, 6],
        [ramp(2, 3).astype("f8"), 0, 6],
        [None, 0, 6],
        [ramp(2, 3), 0],
    ],
)
def test_a_view_that_does_not_fit_its_argument_is_refused(inputs):
    with FusionDefinition() as fd:
        x, (row, length) = fd.define_tensor([-1, -1]), fd.define_vector(2)
        fd.add_output(fd.ops.select(x, row, 0))
        fd.add_output(fd.ops.reshape(x, [length]))
    with pytest.raises(fusewire.InvalidError):
        fd.execute(inputs)


def test_updates_write_through_views():
    with FusionDefinition() as fd:
        o, x, at = fd.ops, fd.define_tensor([-1, -1]), fd.define_scalar(DataType.Int)
        top = o.broadcast(o.select(o.permute(x, [1, 0]), at, 1), [True, False])
        bottom = o.reshape(o.slice(x, [2, 0], [3, 4]), [2, 2])
        fd.add_output(top + 1, top)
        fd.add_output(new := top + 50, top)
        fd.add_output(o.permute(bottom, [1, 0]), bottom)
        fd.add_output(new)
        for bad, words in (o.expand(top, [3, 4]), "expanded"), (o.stride_order(x, [0, 1]), "copy"):
            with pytest.raises(fusewire.InvalidError, match=words):
                fd.add_output(-bad, bad)
    x = ramp(3, 4)
    (row,) = fd.validate([x, -2])
    assert x.tolist() == [[0, 1, 2, 3], [54, 55, 56, 57], [8, 10, 9, 11]]
    assert layout(row) == layout(x[1:2])


@pytest.mark.parametrize("depth", [1, 2, 600])
def test_slices_of_a_stored_slice_alias_its_destination(depth):
    with FusionDefinition() as fd:
        o, x, y = fd.ops, fd.define_tensor([-1]), fd.define_tensor([-1])
        t = o.slice(x * 2, [1], [700])
        fd.add_output(t, y)
        for _ in range(depth):
            t = o.slice(t, [1], [700])
        fd.add_output(t)
    x, y = ramp(700), ramp(699)
    (tail,) = fd.execute([x, y])
    assert (y == 2 * x[1:]).all() and layout(tail) == layout(y[depth:])


def test_an_update_of_the_whole_replaces_one_of_a_part_and_the_reverse_is_refused():
    def updates(fd, x, order):
        for destination in [fd.ops.slice(x, [0], [2]), x][::order]:
            fd.add_output(destination + destination.size(0), destination)
        return ()

    x = ramp(3)
    define(lambda fd, x: updates(fd, x, 1), x).execute([x])
    with pytest.raises(fusewire.AliasError):
        define(lambda fd, x: updates(fd, x, -1), x).execute([x])
    assert x.tolist() == [3, 4, 5]


@pytest.mark.parametrize("static_sizes", [False, True])
@pytest.mark.parametrize("end", [lambda x: x.size(1), lambda x: 9999])
def test_an_update_through_600_slices(static_sizes, end):
    x = np.zeros((2, 603), "f4")
    with FusionDefinition() as fd:
        part = fd.from_pytorch(x, static_sizes)
        for _ in range(600):
            part = fd.ops.slice(part, [0, 1], [2, end(part)])
        fd.add_output(part + 1, part)
        fd.add_output(part)
    (result,) = pickle.loads(pickle.dumps(fd)).execute([x])
    assert x.sum() == 6 and x[:, 600:].all() and layout(result) == layout(x[:, 600:])


LINKS = {
    "permute": (lambda o, x: o.permute(x, [1, 0]), lambda a: a.T),
    "reshape": (lambda o, x: o.reshape(x, x.shape()[::-1]), lambda a: a.reshape(a.shape[::-1])),
    "select": (lambda o, x: o.select(o.broadcast(x, [True, False, False]), 0, 0), lambda a: a),
    "cast": (lambda o, x: o.cast(x, DataType.Float), lambda a: a),
    "set": (lambda o, x: o.set(x), lambda a: a),
    "add": (lambda o, x: x + 1, lambda a: a + 1),
    "max": (lambda o, x: o.expand(o.max(x, [0], True), x.shape()), lambda a: a.max(0) + 0 * a),
    "cat": (lambda o, x: o.cat([x]), lambda a: a),
    "pad": (lambda o, x: o.pad(x, [1, -1]), lambda a: np.pad(a, [(0, 0), (1, 0)])[:, :-1]),
}


@pytest.mark.parametrize("name", LINKS)
def test_a_long_chain_can_be_returned_stored_printed_and_copied(name):
    (link, reference), x = LINKS[name], ramp(3, 3)
    expected = x.copy()
    with FusionDefinition() as fd:
        value = given = fd.from_pytorch(x, static_sizes=True)
        for _ in range(1101):
            value, expected = link(fd.ops, value), reference(expected)
        fd.add_output(value)
        fd.add_output(-value, fd.from_pytorch(x))
    assert repr(given) == "Tensor(T0: f32[3, 3])" and repr(fd).count("\n") > 1101
    stored = np.empty_like(x)
    (result,) = copy.deepcopy(fd).execute([x, stored], device="reference")
    assert (result == expected).all() and (stored == -expected).all()


def test_an_update_through_too_many_views_names_the_limit():
    with pytest.raises(fusewire.InvalidError, match="300"), FusionDefinition() as fd:
        view = fd.define_tensor([2, 3])
        for _ in range(1100):
            view = fd.ops.permute(view, [1, 0])
        fd.add_output(-view, view)


@pytest.mark.parametrize(
    "end, words",
    [(lambda x: x.size(0), "64 KiB"), (lambda x: x.size(0) - 1, "10000"), (lambda x: 999, "256")],
)
def test_too_many_slices_with_bounds_from_a_call_name_a_limit(end, words):
    with FusionDefinition() as fd, pytest.raises(fusewire.InvalidError, match=words):
        view, start = fd.define_tensor([-1]), fd.define_scalar(DataType.Int)
        for _ in range(600):
            view = fd.ops.slice(view, [start], [end(view)])


def test_a_bound_may_nest_deeper_than_an_expression_of_pythons():
    with FusionDefinition() as fd:
        given, start = fd.define_tensor([-1]), fd.define_scalar(DataType.Int)
        for _ in range(250):
            start += 1
        fd.add_output(fd.ops.slice(given, [start], [999]))
    x = ramp(260)
    assert layout(fd.execute([x, 3])[0]) == layout(x[253:])
