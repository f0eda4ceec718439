"""Every op and dtype on one device, against values from outside the project."""

import os
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import pytest
from batch import DTYPES, is_float
from pointwise import approximate_batch, bitcast_batch, exact_batch, literal_batch
from products import matmul_batch, random_batch
from scans import scan_batch
from sorting import accumulation_batch, sorting_batch
from tensors import reduction_batch, view_batch

GROUPS = dict(
    exact=exact_batch,
    approximate=approximate_batch,
    literals=literal_batch,
    bitcast=bitcast_batch,
    views=view_batch,
    reductions=reduction_batch,
    scans=scan_batch,
    sorting=sorting_batch,
    accumulation=accumulation_batch,
    matmul=matmul_batch,
    random=random_batch,
)
# These share most of their code with other dtypes, and so take only the groups that can differ.
ONLY = {
    "u16": ["exact"],
    "u32": ["exact", "reductions"],
    "u64": ["exact", "reductions", "scans", "literals", "matmul"],
    "f8e4m3": ["exact", "reductions", "bitcast", "matmul"],
    "f8e5m2": ["reductions"],
}
BATCHES = [
    f"{group}-{name}"
    for group in GROUPS
    for name, dtype in DTYPES.items()
    if (group not in ("approximate", "random") or is_float(dtype))
    and (group, name) != ("matmul", "bool")
    and group in ONLY.get(name, GROUPS)
    and (group != "scans" or name not in ("i16", "i32", "f16"))
    and (group != "bitcast" or name in ("f8e4m3", "i16", "f64"))
]


@cache
def make_batch(key):
    group, name = key.split("-")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # overflow and NaN are the point
        return GROUPS[group](DTYPES[name])


@pytest.fixture(scope="session")
def runs(request, device, tmp_path_factory):
    """Compiling takes most of the time, so the selected batches run side by side."""
    items = [item for item in request.session.items if "key" in item.fixturenames]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        yield {
            key: pool.submit(make_batch(key).failures, device, tmp_path_factory.mktemp(key))
            for key in (item.callspec.params["key"] for item in items)
        }


@pytest.mark.parametrize("key", BATCHES)
def test_ops_agree_with_numpy(runs, key):
    failures = runs[key].result()
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


def test_every_documented_op_is_checked():
    manual = (Path(__file__).parents[2] / "docs/language.md").read_text()
    tables = manual[manual.index("## Pointwise ops") : manual.index("## The `call` block")]
    documented = set()
    for cell in re.findall(r"^\| (`.*?) \|", tables, re.MULTILINE):
        for code in re.findall(r"`(.*?)`", cell):
            documented.update(re.findall(r"(\w+)\(", code) or code.split())
    checked = set(re.findall(r"(\w+)\(", "".join(make_batch(key).text() for key in BATCHES)))
    checked.update(re.findall(r"tmem_\w+", Path(__file__).with_name("test_tmem.py").read_text()))
    assert {"add", "welford", "triu"} <= documented
    assert documented - checked == set()
