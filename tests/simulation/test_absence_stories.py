"""An absence is not yet a death. The lease is 15 s, and the grace 3 s."""

import pytest

from rdzv._policy import Action, decide
from rdzv._protocol.session import Session
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Cause, Elastic, Error, GenerationSummary, Process
from rdzv_server.core import Link
from tests.simulation.stage import Stage, succeeded

WRITE = {"add": pb.Add(key=b"n", amount=1)}
READ = {"get": pb.Keys(keys=[b"n"])}
DONE = {"done": pb.Leave()}


@pytest.fixture
def stage():
    return Stage()


def shown(stage, job="job"):
    return stage.core.job(job).outline().generation


def fall_silent(stage, *sessions):
    """For a lease, after which the server's transport closes their streams."""
    links = [stage.links.pop(session) for session in sessions]
    stage.wait(15.0)
    for session, link in zip(sessions, links, strict=True):
        stage.core.closed(link)
        session.closed()


def train(stage, seconds, *vouchers):
    for _ in range(round(seconds / 0.25)):
        stage.wait(0.25)
        for session in vouchers:
            if session.vouch:
                session.answer_vouch(session.vouch[0], session.vouch[0].ranks[:])


def test_a_paused_rank_that_is_back_before_anybody_acts_has_not_died(stage):
    zero, one = stage.launch(2)
    fall_silent(stage, one)
    stage.wait(4.0)
    # It is presumed dead, and that shows. A write does not need it, and goes on.
    assert (zero.status.cause.kind, zero.status.ended) == (Cause.SILENT, None)
    assert shown(stage).state == GenerationSummary.FAILED
    assert succeeded(stage.call(zero, **WRITE))
    stage.connect(one)
    assert not zero.status.cause.kind and not one.status.cause.kind
    # The history notes it, also after a restart.
    stage.start_server()
    stage.connect(zero)
    assert shown(stage).state == GenerationSummary.RUNNING
    assert [cause.rank for cause in shown(stage).withdrawn] == [1]


def test_after_a_silence_a_wait_gets_the_grace_and_then_makes_the_death_final(stage):
    zero, one, two = stage.launch(3)
    fall_silent(stage, two)
    stage.wait(4.0)
    # A living rank ends this wait in time.
    call = stage.call(zero, **READ)
    stage.wait(2.0)
    stage.call(one, **WRITE)
    assert succeeded(call)
    # Nobody ends this one.
    call = stage.call(zero, get=pb.Keys(keys=[b"never"]))
    stage.wait(4.0)
    assert (call.reply.error.code, call.reply.error.cause.rank) == (Error.PEER_FAILED, 2)
    stage.connect(two)
    assert two.status.ended.cause.rank == 2


@pytest.mark.parametrize("act", ["write", "wait", "confirm", "raise", "rerun", "last leave"])
def test_each_way_of_acting_on_a_closed_connection_makes_it_final(stage, act):
    zero, one = stage.launch(2)
    stage.disconnect(one)
    stage.wait(4.0)
    assert zero.status.ended is None
    {
        "write": lambda: stage.call(zero, **WRITE),
        "wait": lambda: stage.call(zero, **READ),
        "confirm": zero.confirm,
        "raise": lambda: stage.leave(zero, "RuntimeError: Connection closed by peer"),
        "rerun": lambda: stage.join(rank=0, world_size=1),
        "last leave": lambda: stage.leave(zero),
    }[act]()
    stage.settle()
    stage.start_server()
    outline = stage.core.job("job").outline()
    first = outline.history[0] if outline.history else outline.generation
    assert (first.state, first.cause.rank) == (GenerationSummary.FAILED, 1)


def test_beside_a_released_client_a_death_is_final_at_once(stage):
    zero, one = stage.launch(2)
    zero.join.withdraws = False
    stage.disconnect(zero)
    stage.connect(zero)
    stage.disconnect(one)
    stage.wait(4.0)
    assert zero.status.ended.cause.rank == 1


def test_a_rank_that_trains_on_is_cut_off_and_awaited_and_keeps_a_rerun_out(stage):
    zero, one = stage.launch(2)
    call = stage.call(zero, **READ)
    stage.disconnect(one)
    train(stage, 300.0, zero)
    assert stage.core.job("job").members().status(1).cut_off
    assert not zero.status.cause.kind and call.reply is None
    rerun = stage.join(rank=0, world_size=1)
    stage.wait(1.0)
    assert "is still running" in rerun.status.error.message
    # Once no collective completes any more, eight leases end it.
    stage.wait(8 * 15.0 + 1)
    assert "cut off from the server, and has been in no collective" in call.reply.error.message


def test_an_answer_about_an_earlier_absence_vouches_for_nothing(stage):
    zero, one = stage.launch(2)
    stage.disconnect(one)
    stage.wait(1.0)
    question, _ = zero.vouch
    # Rank 1 comes back and is killed, and only then does the answer arrive.
    stage.connect(one)
    stage.wait(0.1)
    stage.core.closed(stage.links.pop(one))
    zero.answer_vouch(question, [1])
    stage.wait(4.0)
    assert zero.status.cause.kind == Cause.CLOSED


def test_collectives_from_before_the_end_of_an_outage_vouch_for_nothing(stage):
    zero, one = stage.launch(2)
    stage.start_server()
    stage.wait(60.0)
    # The job has trained until now, when rank 1 is killed and rank 0 reaches the server.
    killed = stage.now
    stage.connect(zero)
    while not zero.status.cause.kind:
        stage.wait(0.25)
        if zero.vouch:
            question, arrived = zero.vouch
            zero.answer_vouch(question, [1] * (arrived - question.within < killed))
    assert stage.now - killed < 16.0 and one.status.ended is None


@pytest.fixture
def torchrun(stage):
    """Two nodes that need each other, with a worker each."""
    elastic = Elastic(min_size=2, max_size=2)
    nodes = [stage.join(job="job/nodes", elastic=elastic) for _ in range(2)]
    terms = {"run_id": "rdzv-nodes-1", "world_size": 2}
    return nodes, [stage.join(rank=n, process=Process(node_rank=n), **terms) for n in range(2)]


def test_workers_vouch_for_their_launcher(stage, torchrun):
    nodes, workers = torchrun
    # The launcher's stream is closed well before its worker's.
    stage.disconnect(nodes[1])
    train(stage, 5.0, workers[0])
    stage.disconnect(workers[1])
    train(stage, 200.0, workers[0])
    assert stage.core.job("job/nodes").members().status(1).cut_off
    assert not shown(stage, "job/nodes").withdrawn and not nodes[0].status.cause.kind


def test_a_launcher_that_needs_the_missing_node_waits_until_its_workers_fail(stage, torchrun):
    nodes, workers = torchrun
    fall_silent(stage, nodes[1], workers[1])
    stage.wait(30.0)
    assert decide(nodes[0].status, stage.now).action is Action.CONTINUE
    workers[0].confirm()
    stage.settle()
    assert decide(nodes[0].status, stage.now).action is Action.RESTART


def test_or_until_a_replacement_is_there(stage, torchrun):
    nodes, _ = torchrun
    stage.disconnect(nodes[1])
    stage.wait(4.0)
    assert decide(nodes[0].status, stage.now).action is Action.CONTINUE
    stage.join(job="job/nodes", elastic=nodes[0].join.elastic)
    assert decide(nodes[0].status, stage.now).action is Action.RESTART


def test_a_job_with_a_longer_lease_keeps_it_across_a_restart(stage):
    zero, one = (stage.join(rank=n, world_size=2, lease_ttl=100.0 * n) for n in range(2))
    assert zero.status.lease_ttl == 100
    stage.start_server()
    stage.connect(zero)
    stage.connect(one)
    fall_silent(stage, one)
    stage.wait(80.0)
    assert not zero.status.cause.kind
    stage.wait(10.0)
    assert zero.status.cause.kind == Cause.SILENT


def test_a_rank_that_is_done_cannot_die_and_is_not_blamed(stage):
    zero, one, two = stage.launch(3)
    for session in (one, two):
        stage.call(session, **DONE)
    # Rank 1 exits abruptly while the server is away.
    stage.start_server()
    stage.connect(zero)
    stage.connect(two)
    stage.wait(16.0)
    assert succeeded(stage.call(two, **WRITE)) and not zero.status.cause.kind
    # Rank 2 does so just before rank 0 raises.
    stage.disconnect(two)
    stage.leave(zero, "OSError: disk full")
    assert shown(stage).cause.rank == 0


def test_a_second_phase_waits_until_all_are_done_and_is_then_let_in(stage):
    zero, one = stage.launch(2)
    stage.call(zero, **DONE)
    alone = stage.join(after=zero, rank=0, world_size=1)
    stage.wait(1.0)
    assert alone.status.sealed is None and not alone.status.over
    stage.call(one, **DONE)
    stage.wait(0.1)
    assert alone.status.sealed.generation == 2
    assert stage.core.job("job").outline().history[0].state == GenerationSummary.FINISHED


def test_a_node_that_arrives_during_an_outage_is_taken_in_after_it(stage):
    elastic = Elastic(min_size=2, max_size=3, last_call=1.0)
    nodes = [stage.join(elastic=elastic) for _ in range(2)]
    stage.wait(2.0)
    for node in nodes:
        stage.disconnect(node)
    stage.wait(10.0)
    stage.join(elastic=elastic)  # Alone it is too few, and the others seem gone.
    for node in nodes:
        stage.connect(node)
    stage.wait(2.0)
    assert [node.status.regather.waiting for node in nodes] == [1, 1]


def test_a_rank_that_is_cut_off_until_the_others_are_done_has_not_failed(stage):
    zero, one = stage.launch(2)
    stage.disconnect(one)
    train(stage, 20.0, zero)
    stage.call(zero, **DONE)
    stage.wait(130.0)
    assert shown(stage).state == GenerationSummary.RUNNING
    stage.leave(zero)
    assert shown(stage).state == GenerationSummary.LOST


def test_a_failure_shows_as_presumed_until_it_is_final(stage):
    zero, one = stage.launch(2)
    stage.disconnect(one)
    stage.wait(4.0)
    assert (shown(stage).state, shown(stage).presumed) == (GenerationSummary.FAILED, True)
    zero.confirm()
    stage.settle()
    assert (shown(stage).state, shown(stage).presumed) == (GenerationSummary.FAILED, False)


def test_the_first_node_back_from_an_outage_blames_nobody_by_joining_again(stage):
    elastic = Elastic(min_size=2, max_size=2)
    nodes = [stage.join(elastic=elastic) for _ in range(2)]
    stage.wait(1.0)
    stage.now += 0.01
    stage.core.advance(stage.now)
    for node in nodes:
        stage.core.closed(stage.links.pop(node))
    stage.wait(2.0)
    stage.join(after=nodes[1], elastic=elastic)
    assert shown(stage).state == GenerationSummary.REFORMED


def test_a_rack_that_goes_and_comes_costs_each_member_of_a_large_job_few_messages(stage):
    sessions = [Session(pb.Join(job="job", rank=rank, world_size=400)) for rank in range(400)]
    for session in sessions:
        stage.links[session] = Link()
        session.opened()
    stage.settle()
    zero, rack, told = sessions[0], sessions[-50:], []
    zero.receive = lambda data, now, receive=zero.receive: (
        told.extend(pb.ServerMessage.FromString(data).absences),
        receive(data, now),
    )
    for session in rack:
        stage.core.closed(stage.links.pop(session))
        session.closed()
    stage.wait(4.0)
    assert len(zero.status.absences.ranks) == 50
    for session in rack:
        stage.links[session] = Link()
        session.opened()
    stage.wait(0.2)
    assert not zero.status.cause.kind
    assert len(told) <= 3


def test_each_presumed_death_is_logged_under_its_own_rank(stage):
    _, one, two = stage.launch(3)
    for session in (one, two):
        stage.disconnect(session)
        stage.wait(4.0)
    named = [
        event.text.split("back: ")[1][:6] for event in stage.events if event.kind == "presumed"
    ]
    assert named == ["rank 1", "rank 2"]
