"""What jobs use, from real processes and a stand-in for the GPUs' driver."""

import os
import pty
import select
import signal
import subprocess
import sys
import termios

import pytest

from ccs import State
from tests.gpus.driver import GPU_IS_LOST, Driver
from tests.harness import CCS, wait_for
from tests.needs import need
from tests.peers.mail import MailServer
from tests.web.conftest import browser, visit  # noqa: F401
from tests.web.site import Site

pytestmark = pytest.mark.slow

CONFIG = """\
name = "lab"
planning = {{ kill_grace = "1s" }}
isolation = {{ cgroups = false }}
mail = {{ port = {port}, sender = "ccs@example.org", domain = "example.org" }}
idle_gpus = {{ {idle} }}
partitions = [{{ name = "main" }}, {{ name = "paper" }}]

[[nodes]]
names = "g1"
partition = "main"
cpus = 16
memory = "64G"
gpus = [{{ model = "a100", memory = "40G", count = 3 }}, {{ model = "mig-1g-5gb", memory = "4G" }}]
agent = "local"

[[nodes]]
names = "n1"
partition = "main"
cpus = 2
memory = "2G"
gpus = 0
agent = "local"

[[nodes]]
names = "e1"
partition = "paper"
cpus = 2
memory = "2G"
agent = "emulated"
"""
HOLD = [sys.executable, "-c", "import time; x = b'x' * (100 << 20); print(1); time.sleep(600)"]
SHORT_CHILDREN = "while :; do sh -c 'i=0; while [ $i -lt 3000 ]; do i=$((i+1)); done'; done"


@pytest.fixture(scope="module")
def lab(start_module_island, tmp_path_factory):
    island = start_module_island(up=False)
    island.driver = Driver(tmp_path_factory.mktemp("driver"))
    island.driver.split(3, 1)
    (island.driver.path / "400" / "load").write_text("0")  # This must not be believed of MIG.
    island.env |= island.driver.environment | {"PYTHONUNBUFFERED": "1"}
    with MailServer() as island.mail:
        island.up(CONFIG.format(port=island.mail.port, idle='tell_after = "1s"'))
        yield island


@pytest.fixture
def client(lab):
    client = lab.client()
    yield client
    for index in range(3):
        lab.driver.compute(index, {})
        lab.driver.load(index, {})
        for name in ("loads", "error", "encoder"):
            (lab.driver.path / str(index + 1) / name).unlink(missing_ok=True)
    client.withdraw(*client.list())
    wait_for(lambda: not client.list())


def on_gpu(lab, client, gpus, **options):
    """Return a job that sleeps, its pid, and its GPU's index."""
    script = "trap 'exit 0' USR1; echo $$ $CCS_GPU_INDICES; sleep 600 & wait"
    job = client.submit(["sh", "-c", script], gpus=gpus, time="1h", chdir=lab.workdir, **options)
    pid, index = wait_for(lambda: b"".join(client.output(job)).split())
    return job, int(pid), int(index)


def gpu_figures(client):
    samples = (job.sample for job in client.top().running)
    return [it and (it.gpu_load, it.gpu_memory_used_mib) for it in samples]


def test_a_job_has_figures_at_once_which_count_processes_that_have_ended(lab, client):
    client.submit(["sleep", "600"], chdir=lab.workdir)
    client.top()  # The node's answer must not be used again for the next job.
    client.submit(["sh", "-c", SHORT_CHILDREN], chdir=lab.workdir)
    asleep, busy = client.top().running
    assert asleep.sample.cpus_used < 0.1 < busy.sample.cpus_used < 1.5
    assert 0 < asleep.sample.memory_used_mib < 5, "the shepherd does not count"
    assert (busy.sample.gpu_load, busy.gpu_memory_mib) == (None, None)
    first = client.top(most=1)
    assert ([it.record.id for it in first.running], first.has_more) == ([asleep.record.id], True)


def test_a_cgroup_is_measured_too(start_island):
    need(os.geteuid() == 0, "root, to make cgroups")
    island = start_island()
    client = island.client()
    need(not client.tasks.inspect_nodes()[0].unenforced.get("memory"), "a memory cgroup")
    hog = [sys.executable, "-c", "x = b'x' * (100 << 20)\nwhile x: pass"]
    job, killed = (client.submit(hog, mem=it, chdir=island.workdir) for it in ("200M", "64M"))
    wait_for(lambda: (it := client.top(job).running[0].sample) and it.memory_used_mib > 100)
    assert island.json("top", job.id)[0]["cpus_used"] > 0.1
    client.cancel(job)
    assert client.wait(killed).failure == "memory"
    assert client.story(killed).next_time == ("--mem", "128M")


def test_top_adds_up_nodes_names_who_is_next_and_fits_80_columns(lab, client):
    options = {"chdir": lab.workdir, "time": "1h"}
    tasks = [CCS, "exec", "--", HOLD[0], "-u", *HOLD[1:]]
    wide = client.submit(tasks, nodes=2, cpus=2, mem="1G", name="\x1b[2J" + "長" * 60, **options)
    paper = client.submit(["true"], partition="paper", **options)
    later = client.submit(["true"], on="n1", not_before="+5h", **options)
    sooner = client.submit(["true"], on="n1", **options)
    on_gpu(lab, client, "a100:0.25")
    wait_for(lambda: b"".join(client.output(wide)).count(b"1") == 2)
    wait_for(lambda: client.top(wide).running[0].sample.memory_used_mib > 200)

    jobs = {it["id"]: it for it in lab.json("top")}
    assert (jobs[wide.id]["measured_nodes"], jobs[wide.id]["memory_mib"]) == (2, 2048)
    assert (jobs[paper.id]["cpus_used"], jobs[paper.id]["measured_nodes"]) == (None, 0)
    assert wait_for(lambda: client.use_history(wide).samples)[-1].memory_used_mib > 200
    assert not client.use_history(paper).samples

    text = lab.ccs("top").stdout
    assert max(len(line) + line.count("長") for line in text.splitlines()) <= 80
    assert "\x1b" not in text
    assert all(it in text for it in ("/2G", "0.25", "/10G"))
    waiting = text.partition("NEXT")[2].splitlines()[1:]
    assert [int(line.split()[0]) for line in waiting] == [sooner.id, later.id]
    assert lab.json("top", "--user", "nobody") == []


def test_in_a_terminal_it_refreshes_and_leaves_the_terminal_as_it_was(lab, client):
    ours, theirs = pty.openpty()
    before, seen = termios.tcgetattr(theirs), bytearray()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    top = subprocess.Popen(["setsid", "-c", CCS, "top"], env=lab.env | {"TERM": "xterm"}, **streams)

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 2**16))
        return text in seen

    wait_for(lambda: shows(b"No job runs"))
    client.submit(["sleep", "600"], name="newcomer", chdir=lab.workdir)
    wait_for(lambda: shows(b"newcomer"))
    os.write(ours, b"q")
    wait_for(lambda: shows(b"\x1b[?1049l"))
    assert (top.wait(), termios.tcgetattr(theirs)) == (0, before)
    os.close(ours)
    os.close(theirs)


def test_jobs_that_share_a_gpu_have_their_own_figures_as_far_as_the_driver_tells(lab, client):
    (_, first, index), (_, second, _) = (on_gpu(lab, client, "a100:0.25") for _ in range(2))
    lab.driver.compute(index, {first: 3000, second: 900})
    lab.driver.set(index, load=40)
    wait_for(lambda: gpu_figures(client) == [(None, 3000), (None, 900)])
    lab.driver.compute(index, {first: 3000})
    wait_for(lambda: gpu_figures(client) == [(40, 3000), (0, 0)])
    lab.driver.compute(index, {first: 3000, second: 900})
    lab.driver.load(index, {first: 30, second: 10})
    wait_for(lambda: gpu_figures(client) == [(30, 3000), (10, 900)])
    # In a container, the driver's pids are not those of the job.
    lab.driver.compute(index, {2**22 + 1: 3000})
    lab.driver.load(index, {2**22 + 1: 30})
    wait_for(lambda: gpu_figures(client) == [(None, None)] * 2)


def test_a_record_keeps_its_gpu_figures_across_a_new_agent_and_its_advice_works(lab, client):
    lab.driver.set(0, load=60)
    job, pid, index = on_gpu(lab, client, "a100:1", cpus=4, mem="8G")
    for mib in (9000, 2000):
        lab.driver.compute(index, {pid: mib})
        wait_for(lambda mib=mib: gpu_figures(client) == [(60, mib)])
    os.kill(agent := lab.pids()["agent-g1"], signal.SIGKILL)
    wait_for(lambda: lab.pids().get("agent-g1", agent) != agent)
    wait_for(lambda: gpu_figures(client) == [(60, 2000)])
    lab.driver.compute(index, {})
    os.kill(pid, signal.SIGUSR1)
    record = client.wait(job)
    assert (record.mean_gpu_load, record.peak_gpu_memory_mib) == (60, 9000)

    shown = lab.ccs("show", job.id).stdout
    assert "of its CPUs, under 1% of its memory and" in shown
    assert "60% load on average, and 8.7G of GPU memory at most" in shown
    assert "next time  --cpus 1 --mem 256M --time 1m --gpus a100:1\n" in shown
    lab.ccs("run", *client.story(job).next_time, "--", "true")
    crashed = client.wait(client.submit(["false"], chdir=lab.workdir))
    assert client.story(crashed).next_time == ()


def test_an_idle_gpu_is_pointed_out_in_all_places_until_it_works_again(lab, client, visit):  # noqa: F811
    job, pid, index = on_gpu(lab, client, "a100:0.25", name="<b>nap</b>")
    lab.driver.compute(index, {pid: 900})
    lab.driver.set(2, error=GPU_IS_LOST)
    wait_for(lambda: client.top().running[0].idle_gpus)
    wait_for(lambda: f"[lab] Job {job.id} (<b>nap</b>) holds an idle GPU" in lab.mail.subjects)
    assert " idle " in lab.ccs("top").stdout
    assert "idle       its GPU has no load" in lab.ccs("show", job.id).stdout

    site = Site(lab)
    page = visit(site, "/top")
    row = page.locator("#running tbody tr")
    assert all(it in row.inner_text() for it in ("<b>nap</b>", "1 idle GPU", "with 0.25 GPU"))
    lab.driver.set(index, encoder=20)
    row.get_by_text("20%").wait_for()
    row.get_by_text("idle GPU").wait_for(state="detached")
    row.get_by_role("link").first.click()
    page.get_by_role("img", name="GPU load over time").wait_for()
    assert "GPU memory 900M of 10G" in page.locator("#use").inner_text()
    assert "GPU 2 is lost" in site.get("/nodes").text
    site.stop()


def test_a_site_can_end_an_idle_job_but_not_one_whose_load_is_unknown(lab, client):
    lab.config.write_text(CONFIG.format(port=lab.mail.port, idle='end_after = "4s"'))
    lab.ccs("admin", "reload")
    mig, *_ = on_gpu(lab, client, "mig-1g-5gb:1")
    unread, _, index = on_gpu(lab, client, "a100:1")
    (lab.driver.path / str(index + 1) / "load").unlink()
    idle, *_ = on_gpu(lab, client, "a100:1")
    wait_for(lambda: client.top() and client.get(idle).state is State.FAILED)
    assert client.get(idle).failure == "idle-gpu"
    warning, stopping = (it for it in client.history(idle) if it.what in ("warned", "stopping"))
    assert warning.cause == "idle-end"
    assert (stopping.time - warning.time).seconds >= 2
    assert "its GPU had no load for 4s" in stopping.text
    running = client.top().running
    assert [(it.record.id, it.idle_gpus) for it in running] == [(mig.id, 0), (unread.id, 0)]
    assert gpu_figures(client) == [(None, 0)] * 2
