import pytest
from pydantic import TypeAdapter

from ccs.config.file import read_island
from ccs.config.head import DatabaseUrl
from ccs.config.snapshot import from_json, to_json
from ccs.model.errors import InvalidInput
from ccs.model.machine import Island
from ccs.model.operations import Security

MAIL = '[mail]\nsender = "ccs@example.org"\n'


@pytest.fixture
def read(tmp_path):
    for name, mode in (("open", 0o644), ("secret", 0o600), ("hook", 0o755)):
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)

    def read(text):
        (tmp_path / "island.toml").write_text(text)
        return read_island(tmp_path / "island.toml")

    return read


def test_the_defaults_are_safe_and_survive_the_snapshot(read):
    island = read(
        f'{MAIL}host = "smtp.example.org"\n[metrics]\nport = 9410\n[hook]\nscript = "hook"'
    )
    mail, metrics = island.operations.mail, island.operations.metrics
    assert (mail.security, mail.port, metrics.host) == (Security.STARTTLS, 587, "127.0.0.1")
    assert from_json(Island, to_json(island)) == island


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[metrics]\nhost = "0.0.0.0"\nport = 1', "Only on loopback"),
        (
            '[metrics]\nhost = "::1"\nport = 1\nkey = "secret"',
            "both certificate and key",
        ),
        ('[metrics]\nport = 1\ncertificate = "open"\nkey = "secret"', "in PEM"),
        (f'{MAIL}host = "smtp.example.org:25"', 'like "example.org"'),
        (f'{MAIL}user = "u"\npassword_file = "open"', "chmod 600"),
        (f'{MAIL}user = "u"', "both user and password_file"),
        (f'{MAIL}host = "a"\nsecurity = "none"\nuser = "u"\npassword_file = "secret"', "starttls"),
        (f'{MAIL}always = ["fail"]', 'Did you mean "failure"'),
        ('[mail]\nsender = "a@b\\nBcc: c@d"', 'like "ccs@example.org"'),
        ('[hook]\nscript = "open"', r"chmod \+x"),
    ],
)
def test_a_mistake_names_its_fix(read, text, message):
    with pytest.raises(InvalidInput, match=message):
        read(text)


@pytest.mark.parametrize(
    "url", ["postgresql://u:sesame@h/d", "postgres://h/d?password=sesame", "mysql://u:sesame@h"]
)
def test_a_password_in_the_database_url_is_refused_and_not_repeated(read, url):
    with pytest.raises(InvalidInput, match=r"head\.database") as refusal:
        read(f'[head]\ndatabase = "{url}"')
    assert "sesame" not in str(refusal.value)


def test_a_url_may_name_several_servers_and_a_password_file():
    url = "postgresql://ccs@a:5432,[::1]:5433/ccs?target_session_attrs=read-write&passfile=/etc/p"
    assert TypeAdapter(DatabaseUrl).validate_python(url) == url
