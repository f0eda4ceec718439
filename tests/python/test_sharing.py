"""Fusions among threads, copies and processes, and what they leave behind."""

import copy
import gc
import multiprocessing
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from fusions import COUNTER, counter

import fusewire
from fusewire import DataType, FusionDefinition
from fusewire.kinds import MOST_ENTRIES
from fusewire.nvfuser.definition import MOST_VARIANTS
from fusewire.programs import _programs

RAMP = np.arange(4, dtype=np.float32)


class Scaled(FusionDefinition):
    def __init__(self, factor):
        super().__init__(3, on_hazard="reject")
        self.factor = factor

    def midway(self):
        pass

    def definition(self):
        self.x = self.define_tensor([-1])
        self.midway()
        self.add_output(self.ops.mul(self.x, self.factor))


def counts(fd):
    c = np.zeros((), np.float32)
    (out,) = fd.execute([RAMP, RAMP, c])
    return c == 1 and (out == 2 * RAMP).all()


def test_threads_record_definitions_of_their_own_in_step():
    step = threading.Barrier(4, timeout=600)

    def record(number):
        with FusionDefinition() as fd:
            x = fd.define_tensor([-1])
            for _ in range(5):
                step.wait()
                x = x + number
            fd.add_output(x)
        return fd.execute([RAMP], device="reference")[0][0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(record, range(4))) == [0, 5, 10, 15]


def test_a_call_waits_while_another_thread_runs_the_definition():
    fd, later = Scaled(2.0), []
    with ThreadPoolExecutor(1) as pool:

        def midway():
            later.append(pool.submit(fd.execute, [RAMP]))
            assert wait(later, timeout=0.2).not_done

        fd.midway = midway
        assert fd.execute([RAMP])[0][1] == later[0].result()[0][1] == 2


def test_an_interrupted_definition_starts_again():
    def interrupt():
        del fd.midway
        raise KeyboardInterrupt

    fd = Scaled(2.0)
    fd.midway = interrupt
    with pytest.raises(KeyboardInterrupt):
        fd.execute([RAMP])
    assert fd.execute([RAMP])[0][1] == 2


@pytest.fixture(params=[copy.copy, copy.deepcopy, lambda fd: pickle.loads(pickle.dumps(fd))])
def clone(request):
    return request.param


@pytest.mark.parametrize("make", [lambda **options: fusewire.parse(COUNTER, **options), counter])
def test_a_copy_has_the_same_definition_and_options(make, clone):
    fd = make(repair="split")
    assert counts(fd)
    twin = clone(fd)
    assert repr(twin) == repr(fd) and twin.compiled_kernels() == fd.compiled_kernels() > 0
    assert counts(twin) and twin.explain()["updates"][0]["repair"] == "split"


def test_a_copy_of_a_subclass_keeps_what_that_added(clone):
    twin = clone(Scaled(3.0))
    assert (type(twin), twin.id(), twin.factor, twin.x.ndim) == (Scaled, 3, 3.0, 1)
    assert twin.execute([RAMP])[0][1] == 3


def test_an_unfinished_definition_has_no_copy(clone):
    with FusionDefinition() as fd, pytest.raises(fusewire.InvalidError, match="not finished"):
        clone(fd)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_old_fusions_and_compiles_new_ones():
    fd, large = fusewire.parse(COUNTER), np.ones(1 << 20, np.float32)

    def use():
        assert (fd.execute([large, large, np.zeros((), np.float32)])[0] == 2).all()

    def child():
        use()
        assert Scaled(5.0).execute([large])[0][-1] == 5

    use()
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(600)
    assert process.exitcode == 0


def test_variants_are_capped_and_programs_go_with_their_fusions():
    gc.collect()
    before = len(_programs)
    with FusionDefinition() as fd:
        x, rows = fd.define_tensor([-1]), fd.define_scalar(DataType.Int)
        fd.add_output(fd.ops.reshape(x, [rows, fd.define_scalar(DataType.Int)]))
    for rows in range(1, 3 * MOST_VARIANTS):
        (out,) = fd.execute([np.ones(2 * rows, np.float32), rows, -1], device="reference")
        assert out.shape == (rows, 2)
    gc.collect()
    assert MOST_VARIANTS <= len(_programs) - before <= 2 * (MOST_VARIANTS + 1)
    del fd, x
    gc.collect()
    assert len(_programs) == before


def test_types_of_array_are_not_kept_for_good():
    fd, seen = Scaled(2.0), weakref.WeakSet()
    for _ in range(3 * MOST_ENTRIES):
        kind = type("Fresh", (np.ndarray,), {})
        seen.add(kind)
        assert fd.execute([RAMP.view(kind)], device="reference")[0][1] == 2
    gc.collect()
    assert 0 < len(seen) <= MOST_ENTRIES
