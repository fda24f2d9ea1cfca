"""Real gloo jobs on RobustStore."""

import os
import signal
from textwrap import dedent

import pytest

import rdzv
from rdzv_proto.v1.types_pb2 import GenerationSummary
from tests.support import until

pytestmark = pytest.mark.slow

PRELUDE = """
import ctypes, gc, os, sys
import torch, torch.distributed as dist
from rdzv_torch import RobustStore

def init(rank, backend="gloo", **options):
    store = RobustStore(sys.argv[1], "job", rank, 2, timeout=100, **options)
    dist.init_process_group(backend, store=store, rank=rank, world_size=2)
    return store

def total(group=None):
    tensor = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(tensor, group=group)
    return tensor.item()
"""


@pytest.fixture
def start(server, processes):
    def start(source, *args):
        return processes.python(PRELUDE + dedent(source), server.endpoint, *args)

    return start


# Forks a rank for each line that it reads, which saves importing torch each time.
NURSERY = """
    import multiprocessing

    def run(name, rank, linger):
        store = init(int(rank))
        print(f"{name}{rank}: pid {os.getpid()}, generation {store.generation}, sum {total()}")
        if linger == "True":
            try:
                store.get("never")
            except dist.DistStoreError as error:
                print(f"{name}{rank}: {type(error).__name__}: {error}")
        dist.destroy_process_group()

    for line in iter(sys.stdin.readline, ""):
        multiprocessing.get_context("fork").Process(target=run, args=line.split()).start()
"""


@pytest.mark.long
def test_a_rerun_with_staggered_starts_never_meets_a_dead_peer(server, start):
    nursery = start(NURSERY)

    def launch(name, generation, order, linger=True):
        nursery.tell(f"{name} {order[0]} {linger}")
        server.await_joiners(1)
        nursery.tell(f"{name} {order[1]} {linger}")
        line = rf"{name}{{}}: pid (\d+), generation {generation}, sum 3"
        return [int(nursery.expect(line.format(rank))[1]) for rank in range(2)]

    killed = launch("killed", 1, (0, 1))
    os.kill(killed[1], signal.SIGKILL)
    nursery.expect(rf"killed0: PeerFailedError: rank 1 .*pid {killed[1]}.*'never'")

    for pid in launch("all-killed", 2, (0, 1)):
        os.kill(pid, signal.SIGKILL)

    launch("clean", 3, (1, 0), linger=False)
    until(lambda: server.status().generation.state == GenerationSummary.FINISHED)

    frozen = launch("frozen", 4, (0, 1))
    for pid in frozen:
        os.kill(pid, signal.SIGSTOP)

    launch("last", 5, (1, 0))
    for pid in frozen:
        os.kill(pid, signal.SIGCONT)
    for rank in range(2):
        nursery.expect(rf"frozen{rank}: FencedError: Generation 4 of job was fenced")
    assert server.status().generation.state == GenerationSummary.RUNNING


def test_a_healthy_job_is_not_harmed_and_says_nothing(server, start):
    source = f"""
        rank = int(sys.argv[2])
        init(rank)  # No reference to the store is kept.
        gc.collect()
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        data = torch.utils.data.DataLoader(
            torch.ones(4, 1), num_workers=1, multiprocessing_context="fork"
        )
        def epoch():
            for batch in data:
                model(batch).sum().backward()
        epoch()
        print("trained")
        input()
        epoch()
        print("trained without a server")
        print(total(dist.new_group([0, 1])))
        if rank == 1:
            ctypes.PyDLL(None).sleep({round(3 * server.lease)})
        epoch()
        print(total(dist.new_group([0, 1])))
        dist.barrier()
        dist.destroy_process_group()
    """
    ranks = [start(source, rank) for rank in range(2)]
    for rank in ranks:
        rank.expect("trained")
    server.kill()
    for rank in ranks:
        rank.tell()
    for rank in ranks:
        rank.expect("without a server")
    server.start()
    for rank in ranks:
        assert (rank.wait(), rank.out.split()[-2:], rank.err) == (0, ["3", "3"], "")
    assert server.status().generation.state == GenerationSummary.FINISHED


@pytest.mark.long
def test_the_exception_of_an_mp_spawn_worker_reaches_its_peer(server, start):
    launcher = start(
        """
        def work(rank):
            store = init(rank)
            total()
            if rank == 1:
                raise ValueError("bad batch")
            store.get("never")

        if __name__ == "__main__":
            workers = torch.multiprocessing.spawn(work, nprocs=2, join=False)
            workers.processes[0].join()  # Its own join would end rank 0 before that could speak.
            while not workers.join():
                pass
        """
    )
    assert launcher.wait() == 1
    assert "failed with ValueError: bad batch. This rank was waiting for 'never'" in launcher.err
    cause = server.status().generation.cause
    assert (cause.rank, 'raise ValueError("bad batch")' in cause.traceback) == (1, True)


def test_a_store_serves_one_init_and_any_number_of_groups(start):
    launcher = start(
        """
        def work(rank):
            # A plain "gloo" serves two device types, and torch splits it once for each under the
            # same keys. The second split can read the first's address and hang, on TCPStore too.
            store = init(rank, "cpu:gloo")
            world = dist.group.WORLD
            split = world.split_group([0, 1], group_name="split")
            gc.collect()
            tensor = torch.ones(1)
            split.allreduce([tensor]).wait()
            assert tensor.item() == 2
            assert [total(dist.new_group([0, 1])) for _ in range(2)] == [3, 3]
            dist.barrier()
            dist.destroy_process_group()
            try:
                dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
            except dist.DistStoreError as error:
                print(error)
            assert (init(rank).generation, total()) == (2, 3)
            dist.barrier()
            dist.destroy_process_group()

        torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
        """
    )
    assert (launcher.wait(), launcher.err) == (0, "")
    assert launcher.out.count("Make a new RobustStore for each") == 2


def test_publishing_gloos_address_reads_ahead(start):
    rank = start(
        """
        store = RobustStore(sys.argv[1], "job", 0, 1)
        dist.init_process_group("gloo", store=store, rank=0, world_size=1)
        key = store.list_keys()[0].encode()
        print(key in store._member.cache._lease[0])
        """
    )
    assert (rank.wait(), rank.out) == (0, "True\n")


def test_ctrl_c_ends_init_process_group_and_tells_the_peer(server, start):
    rank = start("init(0)")
    peer = server.join(1, 2, timeout=120)  # It never publishes an address.
    server.await_blocked(0)
    rank.signal(signal.SIGINT)
    assert rank.wait() == -signal.SIGINT
    with pytest.raises(rdzv.PeerFailedError, match=r"rank 0 .* failed with KeyboardInterrupt"):
        peer.get("never")
