"""The jobs that run under the faults: python -m tests.chaos.clients ROLE RANK ENDPOINT FOLDER SEED

They work until the file `stop` appears in the folder. All are healthy, so any error is a finding.
"""

import contextlib
import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rdzv
from tests.chaos.history import Recorder

NODES, GLOO_RANKS = 3, 2
_PATIENCE = 600  # Far longer than any fault.
_PACE = 0.15  # The mean pause between a thread's calls.
_KEY_LIFE = 2.0  # Keys change with the time, which keeps the history of each short enough to check.
_GLANCE = 0.1  # The time-out of a read whose key may be missing.
_LARGE = 700_000  # Takes two requests to etcd, and brings a snapshot on every few writes.


class Client:
    def __init__(self, role, rank, endpoint, folder, seed):
        self.rank, self.endpoint, self.folder = int(rank), endpoint, Path(folder)
        self.record = Recorder(self.folder, f"{role}{rank}")
        self.random = random.Random(f"{seed} {role} {rank}")

    def stopping(self):
        return (self.folder / "stop").exists()

    def pause(self, mean=_PACE):
        time.sleep(self.random.uniform(0, 2 * mean))

    def guarded(self, work):
        try:
            work()
        except BaseException as error:
            traceback.print_exc()
            self.record.note("error", text=f"{type(error).__name__}: {error}")
            os._exit(1)


class Steady(Client):
    """One generation for the whole run, whose ranks make every kind of call."""

    def run(self):
        self.group = rdzv.join(self.endpoint, "steady", self.rank, NODES, timeout=_PATIENCE)
        self.keys, self.over = set(), threading.Event()
        threads = [
            threading.Thread(target=self.guarded, args=[work])
            for work in (self.calls, self.calls, self.locks)
        ]
        for thread in threads:
            thread.start()
        self.rounds()
        self.over.set()
        for thread in threads:
            thread.join()
        everybodys = self.group.all_gather("keys", " ".join(self.keys))
        for key in sorted(set(b" ".join(everybodys).decode().split()))[self.rank :: NODES]:
            self.final(key)
        self.group.barrier("checked")
        self.group.close()

    def call(self, kind, key, argument, function):
        self.keys.add(key)
        finish = self.record.begin(kind, key, argument)
        result = function()
        finish(result.decode() if isinstance(result, bytes) else result)
        return result

    def set(self, key, padding=0):
        token = self.record.token()
        self.call("set", key, token, lambda: self.group.set(key, token + "." * padding))

    def publish(self, key):
        token = self.record.token()
        self.call("set", key, token, lambda: self.group._publish(key, token, _PATIENCE))

    def delete(self, key):
        self.call("delete", key, None, lambda: self.group.delete_key(key))

    def read(self, kind, key, timeout=_GLANCE):
        lent = self.group._member.cache.get(key.encode(), time.monotonic()) is not None
        finish, value = self.record.begin(kind, key), None
        try:
            if kind == "wait":
                self.group.wait([key], timeout)
            elif kind == "pop":
                value = self.group.queue_pop(key, block=False).decode()
            else:
                value = self.group.get(key, timeout).decode()
                if key.startswith("large") and value.count(".") == _LARGE + 1:
                    value = value.rstrip(".")
                value = int(value) if key.startswith("counter") else value
        except (rdzv.WaitTimeoutError, rdzv.QueueEmptyError):
            finish(False, kind="check")
        except rdzv.UnavailableError:
            if timeout != _GLANCE or self.group._member.status.over:
                raise
            finish(None, kind=None)  # A read that gave up in an outage says nothing.
        else:
            finish(value, lent=lent)
        return value

    def calls(self):
        group, choose = self.group, self.random.choice
        while not self.over.is_set():
            self.pause()
            # Now and then a key from before the last fault.
            slot = int(time.monotonic() / _KEY_LIFE) - choose([0, 0, 0, 1, 2, 4])
            family = choose(["register", "claim", "counter", "counter", "log", "log", "queue"])
            if self.random.random() < 0.02:
                family, slot = "large", slot // 20
            key, token, write = f"{family}/{slot}", self.record.token(), choose([1, 1, 0])
            self.keys.add(key)
            if not write:
                self.read("pop" if family == "queue" else "get", key)
            elif family == "counter":
                self.call("add", key, 1, lambda k=key: group.add(k, 1))
            elif family == "log":
                self.call("append", key, token, lambda k=key, t=token: group.append(k, t))
            elif family == "queue":
                self.call("push", key, token, lambda k=key, t=token: group.queue_push(k, t))
            elif self.random.random() < 0.3:
                self.delete(key)
            elif family == "claim":
                self.call("claim", key, token, lambda k=key, t=token: group.compare_set(k, "", t))
            else:
                self.set(key, _LARGE * (family == "large"))

    def locks(self):
        while not self.over.is_set():
            self.pause(0.4)
            with self.group.lock("lock"):
                since = time.monotonic()
                self.pause()
                self.record.note("held", since=since)

    def meet(self, number):
        """Returns whether to go on, which all ranks must decide alike."""
        gave = "stop" if self.stopping() else self.record.token()
        got = [value.decode() for value in self.group.all_gather("round", gave)]
        relayed = self.group._member._driver.reconnect.relayed
        self.record.note("met", round=number, rank=self.rank, gave=gave, got=got, relayed=relayed)
        return "stop" not in got

    def rounds(self):
        """Reading ahead: numbered keys are scanned as gloo does, then changed under the scan."""
        for number in itertools.count():
            keys = [f"ahead/{number}/{index}" for index in range(2 * NODES)]
            own = keys[self.rank :: NODES]
            for key in own:
                self.random.choice([self.set, self.publish])(key)
            if not self.meet(number):
                return
            for key in keys:
                self.read("wait", key)
                self.read("get", key)
            change_at = self.random.randrange(6)
            for step in range(6):
                self.pause(0.1)
                if step == change_at:
                    self.random.choice([self.set, self.delete])(self.random.choice(own))
                for key in self.random.sample(keys, 2):
                    self.read("get", key)

    def final(self, key):
        value = None
        if key.startswith("queue"):
            while self.read("pop", key):
                pass
        elif self.call("check", key, None, lambda: self.group.check([key])):
            value = self.read("get", key, _PATIENCE)
        self.record.note("final", key=key, value=value)


class Reruns(Client):
    """A job of two ranks, run again and again. Each time a dead process has rank 0 at first."""

    def run(self):
        ghost, pool = None, ThreadPoolExecutor(2)
        for number in itertools.count():
            if self.stopping():
                break
            if ghost is None or ghost.poll() is not None:
                command = [sys.executable, "-m", __spec__.name, "ghost", *sys.argv[2:]]
                ghost = subprocess.Popen(command, stdout=subprocess.PIPE)
                ghost.stdout.readline()
            ghost.send_signal(signal.SIGCONT)
            time.sleep(0.5)
            fate = self.random.choice(["frozen"] * 5 + ["killed"])
            ghost.send_signal(signal.SIGSTOP if fate == "frozen" else signal.SIGKILL)
            os.waitid(os.P_PID, ghost.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            second = pool.submit(self.join, 1, number)
            time.sleep(0.5)
            groups = [] if second.done() else [self.join(0, number)]
            groups.append(second.result())
            self.record.note("rerun", round=number, ghost=fate)
            if len(groups) < 2:
                raise SystemExit("Rank 1 got a generation with no living rank 0.")
            self.pause(0.3)
            list(pool.map(lambda group: group.barrier(), groups))
            list(pool.map(lambda group: group.close(), groups))
        if ghost is not None:
            ghost.kill()

    def join(self, rank, number):
        while True:
            try:
                group = rdzv.join(self.endpoint, "reruns", rank, 2, timeout=_PATIENCE)
                break
            except rdzv.JoinError as error:
                # The ghost's claim can be held up in the network until after ours.
                if rank or "claimed twice" not in str(error):
                    raise
        fields = {"round": number, "rank": rank, "generation": group.generation}
        self.record.note("sealed", arrivals=group.add("arrivals", 1), **fields)
        return group


class Ghost(Client):
    """Claims rank 0 whenever it runs. It is dead from before rank 1 comes until that has left."""

    def run(self):
        print("started", flush=True)
        while True:
            with contextlib.suppress(rdzv.JoinError):
                group = rdzv.join(self.endpoint, "reruns", 0, 2, timeout=_PATIENCE)
                raise SystemExit(f"The ghost was sealed into generation {group.generation}.")


class Gloo(Client):
    """Training on gloo, with a new group now and then, for which torch needs the store."""

    def run(self):
        import torch
        import torch.distributed as dist

        from rdzv_torch import RobustStore

        place = {"rank": self.rank, "world_size": GLOO_RANKS}
        store = RobustStore(self.endpoint, job="gloo", timeout=_PATIENCE, **place)
        dist.init_process_group("gloo", store=store, **place)
        for step in itertools.count(1):
            group = dist.new_group() if step % 4 == 0 else None
            total = torch.tensor([step * (self.rank + 1), self.stopping()])
            dist.all_reduce(total, group=group)
            assert total[0] == step * sum(range(1, GLOO_RANKS + 1))
            if group is not None:
                assert store.add(f"groups of {self.rank}", 1) == step // 4
                dist.barrier()
                dist.destroy_process_group(group)
            store.progress(step=step)
            self.record.note("step", step=step)
            if total[1]:
                break
            time.sleep(0.25)
        dist.barrier()
        dist.destroy_process_group()
        store.close()


class Trainer(Client):
    """Training on gloo at the server's lease. Only a thread beside the loop writes to the store."""

    def run(self):
        import torch
        import torch.distributed as dist

        from rdzv_torch import RobustStore

        place = {"rank": self.rank, "world_size": NODES}
        store = RobustStore(self.endpoint, job="trainer", timeout=_PATIENCE, **place)
        dist.init_process_group("gloo", store=store, **place)
        writer = threading.Thread(target=self.guarded, args=[lambda: self.write(store)])
        writer.start()
        for step in itertools.count(1):
            total = torch.tensor([step * (self.rank + 1), self.stopping()])
            dist.all_reduce(total)
            assert total[0] == step * sum(range(1, NODES + 1))
            self.record.note("step", step=step)
            if total[1]:
                break
            time.sleep(0.25)
        writer.join()
        dist.barrier(dist.new_group())
        dist.destroy_process_group()
        store.close()

    def write(self, store):
        for count in itertools.takewhile(lambda _: not self.stopping(), itertools.count(1)):
            assert store.add(f"writes of {self.rank}", 1) == count
            self.pause()


if __name__ == "__main__":
    roles = {"steady": Steady, "reruns": Reruns, "ghost": Ghost, "gloo": Gloo, "trainer": Trainer}
    client = roles[sys.argv[1]](*sys.argv[1:])
    client.guarded(client.run)
