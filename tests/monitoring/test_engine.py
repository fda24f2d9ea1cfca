"""A real engine in this process, for sizes and faults that are too dear over real connections."""

import asyncio
import contextlib
import json
import secrets

import pytest

from rdzv_proto.address import Address
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Elastic, Process
from rdzv_server import walk
from rdzv_server.access import Guard
from rdzv_server.core import Limits, Link, Timing
from rdzv_server.core.state import phrases
from rdzv_server.core.views import JobView
from rdzv_server.engine import Engine
from rdzv_server.journal import StuckError
from rdzv_server.journal.memory import MemoryJournal
from rdzv_server.metrics import Metrics, jobs
from rdzv_server.web import job_list, views
from rdzv_server.web import server as web
from tests.monitoring.fetching import Scrape, fetch
from tests.support import until


class FaultyJournal(MemoryJournal):
    held, full = True, False

    def acquire(self, wait):
        return self.held

    def sure(self):
        return self.held

    def append(self, commit, entry):
        if self.full:
            raise StuckError("The disk of /srv/private is full.")


class Rig:
    def __init__(self):
        self.journal, self.metrics = FaultyJournal(), Metrics()
        self.engine = Engine(self.journal, Timing(3600, 3600), Limits(), self.metrics)
        self.metrics.watch(self.engine)

    def say(self, link, **message):
        with self.engine.step() as core:
            core.receive(link, pb.ClientMessage(**message).SerializeToString())

    def world(self, job, size):
        links = [Link() for _ in range(size)]
        join = pb.Join(job=job, world_size=size, process=Process(host="h"))
        message = pb.ClientMessage(hello=pb.Hello(join=join))
        with self.engine.step() as core:
            for rank, link in enumerate(links):
                message.hello.member_id, message.hello.join.rank = secrets.token_bytes(16), rank
                core.receive(link, message.SerializeToString())
            answer = pb.ClientMessage(roll_answer=core._ctx.rolls).SerializeToString()
            for link in links:
                core.receive(link, answer)
        assert links[0].member is not None
        return links

    async def get(self, path, **query):
        return await asyncio.to_thread(fetch, f"127.0.0.1:{self.port.number}", path, **query)

    async def scrape(self):
        return Scrape((await self.metrics.scrape()).decode())

    async def until(self, condition):
        await asyncio.to_thread(until, condition)


@contextlib.asynccontextmanager
async def running():
    rig = Rig()
    rig.port = web.Site(rig.engine, rig.metrics, Guard()).listen(Address("127.0.0.1", 0), None)
    task = asyncio.create_task(rig.engine.run())
    await rig.engine.settled.wait()
    try:
        yield rig
    finally:
        rig.port.close()
        task.cancel()
        await asyncio.wait([task])


@pytest.fixture
def in_rig(monkeypatch):
    monkeypatch.setattr("rdzv_server.metrics.server._REST", 0)

    async def run(scenario):
        async with running() as rig:
            await scenario(rig)

    return lambda scenario: asyncio.run(run(scenario))


@pytest.mark.long
def test_100000_ranks_and_10000_past_jobs_give_bounded_answers_in_short_slices(in_rig, monkeypatch):
    async def scenario(rig):
        for number in range(10_000):
            (link,) = rig.world(f"past-{number}", 1)
            rig.say(link, leave=pb.Leave())
        links = rig.world("vast", 100_000)
        rig.say(links[77_777], leave=pb.Leave(failure=pb.Failure(summary="ValueError")))

        looks, most = [], 0
        for module, name in ((phrases, "status_of"), (JobView, "__init__")):
            real = getattr(module, name)
            monkeypatch.setattr(module, name, lambda *a, real=real: looks.append(1) or real(*a))

        async def each_turn():
            nonlocal most
            while True:
                most = max(most, len(looks))
                looks.clear()
                await asyncio.sleep(0)

        turns, core = asyncio.create_task(each_turn()), rig.engine.core
        now = await rig.scrape()
        listing = await job_list.jobs(core, lambda name: True, "")
        page = await views.job(core.job("vast"), None, None, None)
        await asyncio.sleep(0)
        turns.cancel()
        assert 0 < most <= 3 * walk.SLICE

        assert now("rdzv_members", state="alive") == 99_999
        assert now.job("members", "vast", state="dead") == 1
        assert now("rdzv_jobs", state="finished") == 10_000
        assert len(now.labelled) == jobs.LABELLED_JOBS
        assert now("rdzv_unlabelled_jobs") == 10_001 - jobs.LABELLED_JOBS
        assert len(now.samples) < 10 * jobs.LABELLED_JOBS

        assert [job["name"] for job in listing["jobs"][:2]] == ["vast", "past-9999"]
        assert (len(listing["jobs"]), listing["matches"]) == (job_list.JOBS_SHOWN, 10_001)
        ranks = page["ranks"]
        assert ranks["cells"].index("d") == 77_777 // ranks["span"]
        assert [member["rank"] for member in ranks["listed"]] == [77_777]
        assert len(json.dumps(page)) < 16_000

    in_rig(scenario)


def test_an_idle_job_keeps_its_series_only_for_a_while(in_rig, monkeypatch):
    async def scenario(rig):
        (link,) = rig.world("past", 1)
        rig.say(link, leave=pb.Leave())
        (link,) = rig.world("job", 1)
        rig.say(link, leave=pb.Leave(failure=pb.Failure(summary="ValueError")))
        rig.world("job", 1)
        before = await rig.scrape()
        assert (before.labelled, before.job("recent_failures")) == ({"past", "job"}, 1)
        monkeypatch.setattr(jobs, "RECENT", -1.0)
        monkeypatch.setattr("rdzv_server.core.views.RECENT", -1.0)
        after = await rig.scrape()
        assert (after.labelled, after.job("recent_failures")) == ({"job"}, 0)

    in_rig(scenario)


def test_an_elastic_restart_is_a_failure_and_growth_and_aborts_are_not(in_rig):
    async def scenario(rig):
        def reform(links, newcomers):
            earlier = [ids[link] for link in links]
            links = [Link() for _ in range(newcomers + len(earlier))]
            for link, previous in zip(links, [b""] * newcomers + earlier, strict=True):
                join = pb.Join(job="job", elastic=terms, previous_member_id=previous)
                ids[link] = secrets.token_bytes(16)
                rig.say(link, hello=pb.Hello(member_id=ids[link], join=join))
            for link in links:
                rig.say(link, roll_answer=rig.engine.core._ctx.rolls)
            return links

        ids, terms = {}, Elastic(min_size=1, max_size=2)
        grown = reform(reform([], 1), 1)
        now = await rig.scrape()
        assert (now.job("generation"), now.job("recent_failures")) == (2, 0)
        reform(grown, 0)
        with rig.engine.step() as core:
            core.abort("job", "")
        now = await rig.scrape()
        assert (now.job("generation"), now.job("recent_failures")) == (3, 1)

    in_rig(scenario)


def test_counters_survive_stepping_down(in_rig):
    async def scenario(rig):
        for turn in (1, 2, 3):
            (link,) = rig.world("job", 1)
            rig.say(link, requests=[pb.Request(id=1, count_keys=pb.Nothing()), pb.Request(id=2)])
            rig.journal.held = False
            await rig.until(lambda: not rig.engine.active)
            standing_by = await rig.scrape()
            rig.journal.held = True
            await rig.until(rig.engine.serving)
            for now, active in ((standing_by, 0), (await rig.scrape(), 1)):
                assert now("rdzv_active") == active
                assert now("rdzv_requests_total", call="count_keys") == turn
                assert now("rdzv_errors_total", code="invalid") == turn

    in_rig(scenario)


def test_a_server_that_cannot_commit_is_alive_and_not_ready(in_rig):
    async def scenario(rig):
        assert (await rig.get("/readyz")).status == 200
        rig.journal.full = True
        rig.world("job", 1)
        await rig.until(lambda: rig.engine.stuck)
        refusal = await rig.get("/readyz")
        assert refusal.status == 503 and "journal" in refusal.text
        assert "/srv/private" not in refusal.text
        assert "/srv/private" in (await rig.get("/api/jobs")).json["stuck"]
        assert (await rig.get("/healthz")).status == 200
        assert (await rig.scrape())("rdzv_journal_stuck") == 1
        rig.journal.full = False
        await rig.until(lambda: not rig.engine.stuck)
        assert (await rig.get("/readyz")).status == 200

    in_rig(scenario)


def test_scrapes_that_come_together_share_one_count(in_rig, monkeypatch):
    monkeypatch.setattr("rdzv_server.metrics.server._REST", 1e9)

    async def scenario(rig):
        rig.world("job", 3 * walk.SLICE)
        first, *others = await asyncio.gather(*(rig.metrics.scrape() for _ in range(20)))
        assert all(other is first for other in others)

    in_rig(scenario)


def test_a_client_that_dawdles_is_dropped(in_rig, monkeypatch):
    monkeypatch.setattr("rdzv_server.web.http.REQUEST_WITHIN", 0.2)

    async def scenario(rig):
        for start in (b"", b"GET /healthz HTTP/1.1\r\nHost: loc"):
            reader, writer = await asyncio.open_connection("127.0.0.1", rig.port.number)
            writer.write(start)
            with contextlib.suppress(ConnectionResetError):
                assert await asyncio.wait_for(reader.read(), 60) == b""
            writer.close()

    in_rig(scenario)
