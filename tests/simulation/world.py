"""One seed's schedule of launches and faults."""

import random
from dataclasses import replace

from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Elastic
from rdzv_proto.v1.types_pb2 import Process as Identity
from rdzv_server.core import Timing
from rdzv_server.core.state.leases import VOUCHED_LEASES
from tests.simulation import launches
from tests.simulation.clock import Clock
from tests.simulation.host import ALIVE, FROZEN, KILLED, STALLED
from tests.simulation.network import CLOSE
from tests.simulation.process import Process
from tests.simulation.promises import Promises
from tests.simulation.relay import Relay
from tests.simulation.server import Server

_LAST_FAULT = 4.0
_SETTLING = 15.0  # Several leases, since one recovery can lead to another.


class World:
    def __init__(self, seed, verbose=False):
        self.random = rng = random.Random(seed)
        self.sets_read_ahead = seed % 2 == 0
        self.clock = Clock(verbose)
        self.timing = Timing(lease_ttl=3.0, reconnect_grace=1.0, retention=1e3, merge_after=4.0)
        # A healthy job meets only what it is promised to survive.
        self.healthy = rng.random() < 0.25
        jobs = ["job", "other", "third"][: rng.choice([1] * 27 + [2, 2, 3])]
        self._elastic = {job: rng.random() < 0.25 for job in jobs}
        if not self.healthy and not any(self._elastic.values()) and rng.random() < 0.2:
            self.timing = replace(self.timing, retention=1.5)  # So that jobs are collected.
        self.gathers, self.broadcasts = rng.randint(0, 2), rng.choice([0, 0, 1, 3])
        self.slow_readers = rng.random() < 0.5  # Nothing is written to a process that is stalled.
        self.delays_messages = False
        self.faults = 0
        self.vouched = False  # For a rank that was still alive.
        self._disk = rng.choice([0.001, 0.02, 0.2])
        self._lingers = rng.random() < 0.3
        self.trains = rng.random() < 0.5  # Its ranks make collectives, and so can vouch.
        self.released_clients = rng.choice([0.0, 0.0, 0.0, 0.3])  # Their share.
        # One rank is away for longer than its lease, in a way that must do no harm.
        self.absence = rng.choice([None, None, "cut off", "paused"]) if self.healthy else None
        if self.absence:
            self._elastic = dict.fromkeys(jobs, False)
            self._lingers, self.released_clients = True, 0.0
            self.trains = self.absence == "cut off"
        self.processes, self.relays = [], []
        self.has_relays, self.winding_down = seed % 5 in (0, 4), False
        self.promises = Promises(self)
        self.server = Server(self)

    def latency(self):
        return self.random.random() ** 4 * 0.03

    def disk_latency(self):
        return self.random.random() * self._disk

    def relay_for(self, process):
        """A few nodes share the processes of all jobs, and some processes have no relay."""
        if not self.has_relays or self.random.random() < 0.1:
            return None
        reachable = [relay for relay in self.relays if not relay.cut_off]
        if len(reachable) > self.random.randrange(3) and not self.absence:
            return self.random.choice(reachable)
        self.relays.append(Relay(self, len(self.relays)))
        return self.relays[-1]

    def finishes(self, process):
        return not (self._lingers or self._elastic[process.join.job])

    def run(self):
        rng, clock = self.random, self.clock
        for job in self._elastic:
            self._plan(job)
        for tick in range(1, 17):
            clock.after(tick / 2, self.promises.while_quiet)
        menu = self._HARMLESS if self.healthy else self._HARMLESS + self._HARMFUL
        if self.has_relays:
            menu += self._OF_RELAYS
        if self.absence:
            menu = [World._long_absence]
        times = sorted(rng.uniform(0, _LAST_FAULT) for _ in range(rng.randint(1, 5)))
        for when in times[:1] if self.healthy else times:
            clock.after(when, self._strike, rng.choice(menu))
        clock.after(_LAST_FAULT + 4.0, setattr, self, "winding_down", True)
        clock.run(_LAST_FAULT + 8.0)
        if any(not process.gone for process in self.processes):
            clock.run(clock.now + _SETTLING - 8.0 * self.healthy)
        if self.vouched:  # A rank that is cut off and then killed keeps its lease for longer.
            clock.run(clock.now + 2 * VOUCHED_LEASES * self.timing.lease_ttl)
        self.promises.at_the_end()

    def _plan(self, job):
        rng = self.random
        large = rng.random() < 0.015
        size = rng.randint(5, 16) if large else rng.randint(1, 4)
        if self._elastic[job]:
            self._launch_nodes(job, min(size, 2), size if large else rng.randint(2, 3))
            return
        self._launch(job, size, "first")
        if not self.healthy and rng.random() < 0.2:  # Another trial, at the same time.
            self._launch(job, size, "beside")
        for attempt in range(0 if self.absence == "paused" else rng.choice([0, 1, 1, 2])):
            again = rng.choice([size, size, 2])
            self.clock.after(rng.uniform(0, 6), self._launch, job, again, str(attempt))

    def _spawn(self, delay, job, **join):
        def start():
            process = Identity(host="host", pid=len(self.processes))
            join.update(job=job, process=process, watch=[b"addr/0", b"queue"])
            self.processes.append(Process(self, pb.Join(**join)))

        self.clock.after(delay, start)

    def _launch(self, job, size, name):
        rng = self.random
        run_id = name if self.healthy or rng.random() < 0.5 else ""
        takeover = not self.healthy and rng.random() < 0.2
        stagger = rng.choice([0.01, 1.0])
        self.clock.note("launch", f"{job}, {size} ranks, run id {run_id!r}, takeover {takeover}")
        shown = launches.evidence(rng, name, size)
        for rank in range(size):
            delay = rng.uniform(0, stagger)
            place = {"rank": rank, "world_size": size, "launch": shown[rank]}
            self._spawn(delay, job, **place, run_id=run_id, takeover=takeover)

    def _launch_nodes(self, job, least, most):
        rng = self.random
        elastic = Elastic(min_size=least, max_size=most, last_call=0.5)
        for _ in range(rng.randint(2, most + 2)):
            self._spawn(rng.choice([0.3, 0.3, 5.0]) * rng.random(), job, elastic=elastic)

    def _strike(self, fault):
        living = [process for process in self.processes if not process.gone]
        if living:
            victim, seconds = self.random.choice(living), self.random.choice([0.3, 2.0, 6.0])
            seconds *= self.random.uniform(0.5, 1.0)
            self.clock.note("FAULT", f"{fault.__name__} {victim.name} {seconds:.3f}")
            self.faults += 1
            fault(self, victim, seconds)

    def _crash_server(self, victim, seconds):
        if self.server.core is not None:
            self.server.crash()
            self.clock.after(seconds, self.server.start)

    def _pause_server(self, victim, seconds):
        if self.server.core is not None:
            self.server.paused = self.delays_messages = True
            self.clock.after(seconds, self.server.resume)

    def _at_a_write(self, victim, seconds):
        """Crashes the server, or resets the streams, when the next commit has just landed."""
        self.server.after_commit = self.random.choice(
            [lambda: self._crash_server(victim, seconds), self._reset_all]
        )

    def _late_hello(self, victim, seconds):
        victim.give_up_on_a_hello(seconds / 3)

    def _reset_all(self):
        for process in self.processes:
            self._reset(process, 0)

    def _reset(self, victim, seconds):
        host = victim.relay if victim.relayed else victim
        if host.stream is not None:
            host.stream.reset()

    def _stall(self, victim, seconds, state=STALLED):
        if victim.running:
            victim.suffer(state)
            self.clock.after(seconds, victim.suffer, ALIVE)

    def _outage(self, victim, seconds):
        for process in self.processes:
            self._cut_off(process, seconds)

    def _restart_proxy(self, victim, seconds):
        """The server sees every connection close, and nobody can reach it for a while."""
        if not self.server.paused:
            for stream in list(self.server.streams.values()):
                self.server.arrive(stream, CLOSE)
                stream.reset()
            self._outage(victim, seconds)

    def _brief_joiner(self, victim, seconds):
        """A peer fails, and its replacement comes and goes, while the victim is stalled."""
        peers = [p for p in self.processes if p is not victim and p.join.job == victim.join.job]
        if peers:
            self._stall(victim, seconds)
            self._raise(peers[-1], 0)
            self.clock.after(0.1, self._come_and_go, peers[-1].join)

    def _come_and_go(self, join):
        self.processes.append(process := Process(self, join))
        self.clock.after(0.05, process.end, KILLED)

    def _cut_off(self, victim, seconds):
        for host in [victim.relay, *victim.relay.members] if victim.relay else [victim]:
            if not host.cut_off:
                self.delays_messages = True
                host.suffer(cut_off=True)
                self.clock.after(seconds, host.suffer, None, False)

    def _kill_relay(self, victim, seconds):
        if victim.relay:
            victim.relay.end(KILLED)

    def _freeze_relay(self, victim, seconds):
        if victim.relay:
            self.delays_messages = True
            self._freeze(victim.relay, seconds)

    def _reset_during_a_stall(self, victim, seconds):
        if victim.relayed:
            self._stall(victim, seconds + 2.0)
            self._reset(victim, 0)

    def _long_absence(self, victim, seconds):
        fault = self._cut_off if self.absence == "cut off" else self._freeze
        fault(victim, seconds + 4.0)

    def _freeze(self, victim, seconds):
        self._stall(victim, seconds, FROZEN)

    def _kill(self, victim, seconds):
        victim.end(KILLED)

    def _kill_all(self, victim, seconds):
        for process in self.processes:
            if not process.gone:
                process.end(KILLED)

    def _raise(self, victim, seconds):
        # A consequence makes the server look for another cause, and revise it later.
        failure = pb.Failure(summary="ValueError", consequence=victim.join.process.pid % 2 == 1)
        victim.soon(0, victim.session.leave, failure)

    _HARMLESS = (
        _late_hello,
        _crash_server,
        _at_a_write,
        _at_a_write,
        _pause_server,
        _reset,
        _stall,
        _outage,
        _restart_proxy,
    )
    _OF_RELAYS = (_kill_relay, _freeze_relay, _reset_during_a_stall)
    _HARMFUL = (_reset, _cut_off, _freeze, _kill, _kill, _kill_all, _raise, _brief_joiner)
