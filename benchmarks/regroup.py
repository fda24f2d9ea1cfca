"""From a SIGKILL to the next finished step, beside torchft, and the cost of `should_stop`."""

import json
import random
import statistics
import tempfile
import time

from benchmarks.report import Row
from tests.support import Processes, Server, free_port, until
from tests.support.nursery import Nursery
from tests.support.processes import ROOT, missing

TORCHFT = ROOT / ".venv-torchft" / "bin"
NAMES = "abcd"
# How long torchft's quorum waits for a replica, in ms: 60,000 by default. The shorter the wait, the
# sooner it also drops a replica that is only late.
PATIENCE = (1000, 100)
LIMIT = 10  # A run that takes longer counts as one that did not recover.

# Both sides train this, and finish a step every 20 ms or so.
_MODEL = """
def make():
    model = torch.nn.Linear(64, 64)
    return model, torch.optim.SGD(model.parameters(), lr=0.01)

def backward(model):
    model(torch.ones(8, 64)).square().mean().backward()

make()[1].step()  # The imports that its first use makes.
"""
OURS = """
def main(job, least):
    (model, optimizer), step = make(), 0
    for generation in generations("gloo", job=job, min_size=least, max_size=4, last_call=600):
        with generation:
            if generation.survivors:
                state = [step, model.state_dict()]
                dist.broadcast_object_list(state, generation.survivors[0])
                step, _ = state[0], model.load_state_dict(state[1])
            parallel, first = torch.nn.parallel.DistributedDataParallel(model), step
            while True:
                optimizer.zero_grad()
                backward(parallel)
                optimizer.step()
                generation.step(step := step + 1)
                say(group=generation.number, size=generation.world_size, steps=step - first)
                time.sleep(0.02)
"""
THEIRS = """
import logging, torchft
from datetime import timedelta
logging.disable(logging.CRITICAL)

def main(lighthouse):
    (model, optimizer), steps = make(), 0
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    manager = torchft.Manager(
        torchft.ProcessGroupGloo(timeout=timedelta(seconds=5)), model.load_state_dict,
        model.state_dict, min_replica_size=1, rank=0, world_size=1, store_addr="127.0.0.1",
        store_port=store.port, lighthouse_addr=lighthouse, replica_id=name, hostname="localhost",
    )
    parallel = torchft.DistributedDataParallel(manager, model)
    optimizer = torchft.Optimizer(manager, optimizer)
    while True:
        before = manager.current_step()
        optimizer.zero_grad()
        backward(parallel)
        optimizer.step()
        if manager.current_step() > before:
            steps = steps + 1 if manager.num_participants() == 4 else 0
            say(group=manager._quorum_id, size=manager.num_participants(), steps=steps)
        time.sleep(0.02)
"""
POLL = """
import json, sys, timeit, torch.distributed as dist, rdzv_torch
store = rdzv_torch.RobustStore(sys.argv[1], "poll", 0, 1)
dist.init_process_group("gloo", store=store, rank=0, world_size=1)
loop = "for step in range(100_000): rdzv_torch.should_stop(step)"
print(json.dumps([took / 100_000 for took in timeit.repeat(loop, number=1, globals=globals())]))
"""


def run(quick: bool) -> list[Row]:
    if not (TORCHFT / "torchft_lighthouse").exists():
        missing("torchft is not installed, which `make .venv-torchft/.ready` does")
    runs = 1 if quick else 20
    with tempfile.TemporaryDirectory() as folder:
        processes = Processes(folder)
        try:
            server = Server(processes, lease=15, grace=3)  # The defaults.
            ours = Nursery(processes, _MODEL + OURS, RDZV_ENDPOINT=server.endpoint)
            spare = [_ours(server, ours, f"spare{n}", n, spare=True) for n in range(runs)]
            shrink = [_ours(server, ours, f"shrink{n}", n, spare=False) for n in range(runs)]
            peer = Nursery(processes, _MODEL + THEIRS, python=TORCHFT / "python")
            theirs = {ms: [_theirs(processes, peer, n, ms) for n in range(runs)] for ms in PATIENCE}
            polling = processes.python(POLL, server.endpoint)
            polls = json.loads(polling.expect(r"^(\[\d.*\])$")[1])
        finally:
            for child in processes.children:
                child.kill()
    work, spare, shrink = (
        "a SIGKILL to the next finished step, 4 ranks",
        _found(spare),
        _found(shrink),
    )
    met = len(spare) == runs and max(spare) <= 0.5
    rows = [Row(f"{work}, with a warm spare", "s", spare, goal="0.5 s in every run", met=met)]
    rows[0].note = f"recovered: {len(spare)} of {runs}"
    for ms, times in theirs.items():
        row = Row(f"{work}, shrinking", "s", shrink, f"torchft, waiting {ms} ms", _found(times))
        row.goal, row.met = "ahead", len(shrink) == runs and bool(row.theirs) and row.ratio < 1
        row.note = f"recovered: {len(shrink)} of {runs}, torchft {len(row.theirs)} of {runs}"
        rows.append(row)
    met = statistics.median(polls) < 2e-6
    return [
        *rows,
        Row("`should_stop` with no stop asked for", "s", polls, goal="under 2 µs", met=met),
    ]


def _found(times):
    return [each for each in times if each is not None]


def _ours(server, nursery, job, number, spare):
    names = [f"{job}{name}" for name in NAMES]
    nursery.start(*names, job=job, least=4 if spare else 3)
    if spare:
        nursery.first(names[0], "steps")
        nursery.start(f"{job}e", job=job, least=4)
        server.await_joiners(1, job)
    return _recover(nursery, names, names[number % 4], [f"{job}e"] * spare)


def _theirs(processes, nursery, number, patience):
    address, names = f"127.0.0.1:{free_port()}", [f"ft{patience}-{number}{name}" for name in NAMES]
    flags = ["--min_replicas", 3, "--bind", address, "--join_timeout_ms", patience]
    flags += ["--quorum_tick_ms", 10]
    lighthouse = processes.start(TORCHFT / "torchft_lighthouse", *flags)
    lighthouse.expect("(?i)listening")
    nursery.start(*names, lighthouse=f"http://{address}")
    try:
        return _recover(nursery, names, names[number % 4], [])
    finally:
        lighthouse.kill()


def _recover(nursery, names, victim, spares):
    """Until every rank of the next group has finished a step."""
    rest = [name for name in names + spares if name != victim]
    try:
        # Long enough for a read lease to run out, as in any job that is not just starting.
        for name in names:
            nursery.first(name, "steps", lambda e: e["size"] == 4 and e["steps"] > 50)
        time.sleep(random.uniform(0, 0.1))
        killed = nursery.signal(victim)
        time.sleep(2)  # Reading the output would take CPU time from what is measured.

        before = max(e["group"] for e in nursery.events(rest[0], "group") if e["at"] < killed)

        def stepped():
            after = [
                [e["at"] for e in nursery.events(n, "group") if e["group"] > before] for n in rest
            ]
            return all(after) and max(times[0] for times in after)

        try:
            return until(stepped, timeout=LIMIT) - killed
        except AssertionError:
            return None
    finally:
        for name in rest:
            nursery.signal(name)
