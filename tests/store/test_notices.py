import json
import ssl
from dataclasses import replace

import psutil
import pytest
from aiosmtpd.smtp import AuthResult

from ccs.engine.events import Cancel, Finished, GpusIdle, NodesDown, NodesUp
from ccs.mail import send
from ccs.managers.island.processes import is_alive
from ccs.managers.planning.notices import collect
from ccs.managers.planning.notify import CHANNELS, deliver
from ccs.model.errors import Unreachable
from ccs.model.machine import Gpu, Island, Node
from ccs.model.operations import Hook, IdleGpus, Mail, Operations, Security
from ccs.model.terms import OCCASIONS, Array
from ccs.model.time import DAY, HOUR
from ccs.store.outbox import Outbox
from tests.engine.rig import island_of
from tests.harness import wait_for
from tests.peers.mail import MailServer, certify_localhost
from tests.store.stored import StoredRig


@pytest.fixture
def rig(home):
    return StoredRig(home)


@pytest.fixture
def server():
    with MailServer() as server:
        yield server


def mailing(server, **settings):
    mail = Mail("localhost", server.port, "ccs@example.org", domain="example.org", **settings)
    return Island("lab", (), (), operations=Operations(mail=mail))


def hooked(tmp_path, body, time=30):
    script = tmp_path / "the hook"
    script.write_text(f"#!/bin/sh\n{body}\n")
    script.chmod(0o755)
    hook = Hook(str(script), frozenset(OCCASIONS), time)
    return Island("lab", (), (), operations=Operations(hook=hook))


def notify(rig, island, now=0):
    """Each time as a process that has just started. Returns how many notices are still owed."""
    outbox = Outbox(rig.writable, rig.readable)
    collect(outbox, island, now)
    for channel in CHANNELS:
        while deliver(outbox, channel, island, now) == 0:
            pass
    return sum(map(outbox.owed, CHANNELS))


def test_owners_hear_once_of_what_they_asked_for(rig, server):
    jobs = [
        rig.submit(name="all", notify=set(OCCASIONS), mail="me@example.com"),
        rig.submit(name="end", notify={"end"}),
        rig.submit(name="quiet"),
    ]
    fine = rig.submit(notify={"failure"})
    notify(rig, mailing(server))
    for job in jobs:
        rig.finish(job, exit_code=3)
    rig.finish(fine)
    for _ in range(2):
        notify(rig, mailing(server))
    assert [(mail["To"], mail["Subject"]) for mail in server.mails] == [
        ("me@example.com", "[lab] Job 1 (all) has started"),
        ("me@example.com", "[lab] Job 1 (all) has failed"),
        ("u1@example.org", "[lab] Job 2 (end) has failed"),
    ]
    assert "Failed with exit code 3." in server.mails[1].get_content()


def test_an_array_sends_one_mail_an_occasion(rig, server):
    elements = rig.submit(array=Array(tuple(range(12))), name="a", notify=set(OCCASIONS))
    for element in elements[:6]:
        rig.finish(element, exit_code=element.array_index % 2)
        notify(rig, mailing(server))
    assert server.subjects == ["[lab] Job 1_0 (a) has started", "[lab] Job 1_1 (a) has failed"]
    rig.cycle(Cancel(1))
    rig.cycle(*(Finished(job.id, 1) for job in rig.running_jobs()))
    notify(rig, mailing(server))
    assert server.subjects[2:] == ["[lab] Array 1 (a) has ended"]
    assert "6 cancelled, 3 completed, 3 failed." in server.mails[2].get_content()


def test_a_broken_promise_is_told_unasked_and_a_second_start_is_no_news(rig, server):
    rig.submit(tasks=4, time=60, requeue=1, notify={"start"}, name="again")
    rig.submit(tasks=4, time=60, name="behind")
    rig.cycle(NodesDown(("n1",), "no power"))
    rig.cycle(NodesUp(("n1",)))
    rig.run_until(200)
    notify(rig, mailing(server, always=frozenset({"broken-promise"})))
    assert len([start for start in rig.starts if start.request.id == 1]) == 2
    assert server.subjects == [
        "[lab] Job 1 (again) has started",
        "[lab] Job 2 (behind) cannot start as promised",
    ]


def test_a_job_that_waits_for_its_owners_other_job_is_news_once(rig, server):
    rig.submit(tasks=4)
    behind = rig.submit(tasks=4, name="behind")
    rig.run_until(5 * HOUR)
    notify(rig, mailing(server, always=frozenset({"broken-promise"})))
    assert sum("cannot be kept" in line for line in behind.story) > 1
    assert server.subjects == ["[lab] Job 2 (behind) cannot start as promised"]


def test_an_idle_gpu_and_each_warning_of_the_end_are_mailed_but_no_other_warning(rig, server):
    node = Node("n1", "main", 4, 400, (Gpu("a100", 100),) * 2)
    rig.restart(island_of([node], site={"operations": Operations(idle_gpus=IdleGpus(60, HOUR))}))
    idle = rig.submit(gpus=2, cpus_per_task=2, time=DAY, name="idle")
    rig.submit(time=60, extend=60, warning=30)
    for gpus in (1, 0, 1, 2, 2, 0, 2):
        rig.cycle(GpusIdle(idle.id, 1, gpus))
    rig.run_until(300)
    assert {note.request_id for note in rig.notes if note.what == "warned"} == {1, 2}
    notify(rig, mailing(server))
    assert server.subjects == ["[lab] Job 1 (idle) holds an idle GPU"] * 3


def test_what_happened_before_mail_was_set_up_is_not_sent(rig, server):
    job = rig.submit(name="j", notify=set(OCCASIONS))
    notify(rig, replace(mailing(server), operations=Operations()))
    rig.finish(job)
    notify(rig, mailing(server))
    assert server.subjects == ["[lab] Job 1 (j) has completed"]


def test_mail_waits_for_a_dead_server_and_no_recipient_holds_up_another(rig):
    server = MailServer()
    server.refusals = {"full@example.org": "452 Full", "gone@example.org": "550 Unknown"}
    for address in ("full", "gone", "fine"):
        rig.submit(notify={"start"}, mail=address)
    assert notify(rig, mailing(server)) == 3
    with server:
        assert notify(rig, mailing(server), HOUR) == 1
        assert [mail["To"] for mail in server.mails] == ["fine@example.org"]
        assert notify(rig, mailing(server), 2 * DAY) == 1
        assert notify(rig, mailing(server), 3 * DAY) == 0


@pytest.mark.parametrize(
    ("subject", "seen"),
    [
        ("a\r\nBcc: other@example.org", "a  Bcc: other@example.org"),
        ("=?utf-8?q?a=0ABcc:_x?=", "=?utf-8?q?a=0ABcc:_x?="),
        ("é\x1b[2J\u2028" + "x" * 1200, "é [2J " + "x" * 1200),
    ],
    ids=["line break", "encoded word", "long, with controls"],
)
def test_a_users_text_stays_text_in_a_mail(server, subject, seen):
    send(mailing(server), "u1", subject, ".\n\x1b[2J")
    (mail,) = server.mails
    assert (mail["Subject"], mail["Bcc"], mail.get_content()) == (seen, None, ".\n [2J")


@pytest.mark.filterwarnings("ignore:Requiring AUTH", "ignore:Session.login_data")
@pytest.mark.parametrize("security", [Security.STARTTLS, Security.TLS])
def test_a_password_goes_only_to_a_server_that_is_trusted(tmp_path, monkeypatch, security):
    certificate, key = certify_localhost(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    (password := tmp_path / "password").write_text("\ufeffopen sesame\r\n")
    logins = []

    def check(server, session, envelope, mechanism, data):
        logins.append(tuple(data))
        return AuthResult(success=True)

    how = {"tls_context" if security is Security.STARTTLS else "ssl_context": tls}
    with MailServer(authenticator=check, auth_require_tls=False, **how) as server:
        island = mailing(server, security=security, user="ccs", password_file=str(password))
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            send(island, "u1", "first", "")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        send(island, "u1", "second", "")
    assert (server.subjects, logins) == (["second"], [(b"ccs", b"open sesame")])


def test_the_hook_hears_of_every_request_as_json(rig, tmp_path):
    name = "$(touch mark) `x` '\""
    rig.finish(rig.submit(name=name, notify={"failure"}), exit_code=2)
    notify(rig, hooked(tmp_path, 'cat >> heard; echo "$CCS_OCCASION $CCS_JOB_ID" >> told'))
    heard = map(json.loads, (tmp_path / "heard").read_text().splitlines())
    assert [(n["name"], n["state"], n["exit_code"], n["asked"]) for n in heard] == [
        (name, "running", None, False),
        (name, "failed", 2, True),
    ]
    assert (tmp_path / "told").read_text() == "start 1\nfailure 1\n"


def test_a_hook_can_ask_to_be_called_again_but_a_failure_is_only_logged(rig, tmp_path, caplog):
    rig.submit()
    assert notify(rig, hooked(tmp_path, "exit 75")) == 1
    assert notify(rig, hooked(tmp_path, "echo no way >&2; exit 1"), HOUR) == 0
    assert "The hook ended with status 1. no way" in caplog.text


def test_a_hook_that_hangs_is_killed_with_its_children(new_home, tmp_path, caplog):
    rig = StoredRig(new_home())
    rig.submit()
    assert notify(rig, hooked(tmp_path, "sleep 600 & echo $! > child; wait", time=1)) == 0
    assert "took more than 1s" in caplog.text
    pid = int((tmp_path / "child").read_text())
    wait_for(lambda: not any(p.pid == pid and is_alive(p) for p in psutil.process_iter()))
