"""A victim's error may be all that the server knows yet. No message takes it for the cause."""

import pytest

import rdzv

BROKEN = "[gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.2]:3483"


@pytest.mark.parametrize(("text", "victim"), [(BROKEN, True), ("no data", False)])
def test_an_error_about_a_peer_is_marked_in_errors_and_at_the_exit(server, caplog, text, victim):
    zero, one, _ = server.world(3)
    with pytest.raises(RuntimeError), one:
        raise RuntimeError(text)
    with pytest.raises(rdzv.PeerFailedError) as failed:
        zero.get("never")
    with pytest.raises(RuntimeError), zero:
        raise RuntimeError(BROKEN)
    for said in (str(failed.value), caplog.text):
        assert text in said and "See `rdzv why job`." in said
        assert ("rank 1 may be a victim too" in said) == victim
