from datetime import timedelta

import pytest
import torch
from blocks import BLOCKS, NOT_OURS, compare


@pytest.mark.parametrize("name, dynamic", [*((name, None) for name in BLOCKS), ("llama", True)])
def test_a_block_trains_as_in_eager(device, name, dynamic):
    compare(name, device, dynamic=dynamic)


def run_rank(rank, device, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(minutes=5), world_size=2, rank=rank
    )

    def wrap(block):
        # Small buckets make Dynamo cut the graph between them.
        return torch.nn.parallel.DistributedDataParallel(block, bucket_cap_mb=1)

    for name in BLOCKS:
        print(f"rank {rank}, {name}: {compare(name, device, wrap, rank).share(NOT_OURS):.1%}")
    torch.distributed.destroy_process_group()


def test_two_gloo_ranks_that_share_a_disk_cache(device, tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWIRE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(run_rank, (device, tmp_path), nprocs=2)
    if device == "cuda":  # only a GPU's kernels go to disk
        cache = tmp_path / "cache"
        assert list(cache.glob("*.fwkernel")) and not list(cache.glob("*.fwdraft"))
