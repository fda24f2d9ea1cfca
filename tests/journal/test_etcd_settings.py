import pytest

from rdzv_server.journal import JournalError, open_journal
from rdzv_server.journal.etcd import read_settings


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("etcd://a:1,b:2/x", "etcd://a:1,b:2/x"),
        ("ETCD://a, b:2,/x/y/", "etcd://a:2379,b:2/x/y"),
        ("etcd://[::1]:5,[::1]:5", "etcd://[::1]:5/rdzv"),
    ],
)
def test_urls_as_people_type_them(typed, meant):
    assert str(read_settings(typed, {})) == meant


@pytest.mark.parametrize(
    ("state", "says"),
    [
        ("etcd://", "is not an address"),
        ("etcd://:2379/x", "needs a host"),
        ("etcd://a:99999/x", "is not an address"),
        ("etcd://a/x?tls=1", "no prefix"),
        ("etcd://https://a:2379/x", "no scheme of their own"),
        ("etcd://root:hunter2@a/x", "RDZV_ETCD_USER"),
        ("etcd:/a/x", "--state takes"),
        ("redis://root:hunter2@a", "--state takes"),
        ("127.0.0.1:2379", r"looks like an address.*etcd://.*\./NAME"),
        ("a:2379, b/rdzv", "looks like an address"),
        ("root:hunter2@[::1]:2379/rdzv", "looks like an address"),
        (" ", "--state takes"),
    ],
)
def test_a_bad_state_is_named_without_its_password(state, says):
    with pytest.raises(JournalError, match=says) as caught:
        open_journal(state)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("variables", "says"),
    [
        ({"USER": "me"}, "goes with a password"),
        ({"PASSWORD": "x"}, "goes with a password"),
        ({"USER": "me", "PASSWORD_FILE": "/no/such"}, "cannot read /no/such"),
        ({"CA": __file__}, "holds no certificate"),
        ({"CERT": __file__}, "go together"),
        ({"CERT": __file__, "KEY": __file__}, "not a certificate and its key"),
        ({"TLS": "perhaps"}, "must be 1 or 0"),
        ({"LEASE_TTL": "1"}, "from 2s to 1h"),
        ({"LEASE_TTL": "soon"}, "RDZV_ETCD_LEASE_TTL"),
    ],
)
def test_a_bad_variable_is_named(variables, says):
    with pytest.raises(JournalError, match=says):
        read_settings("etcd://a/x", {f"RDZV_ETCD_{k}": v for k, v in variables.items()})


def test_a_password_file_as_an_editor_saves_it(tmp_path):
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfhunter2\r\n")
    variables = {"RDZV_ETCD_USER": "me", "RDZV_ETCD_PASSWORD_FILE": str(tmp_path / "password")}
    settings = read_settings("etcd://a/x", variables)
    assert settings.password == "hunter2"
    assert "hunter2" not in repr(settings)
