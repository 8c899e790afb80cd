"""Three real islands, and a coordinator that is a process of its own where it must die."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import ccs
from ccs import GroupState, Part, State
from ccs.admin.cluster import free_ports
from ccs.client.calls.island import IslandCalls
from tests.cluster.loopback import Loopback
from tests.harness import wait_for

pytestmark = pytest.mark.slow

NAMES = ("east", "west", "north")
CONFIG = """
[planning]
kill_grace = "1s"
[[partitions]]
name = "main"
sharing = "whole-node"
[[nodes]]
names = "{}[1-2]"
partition = "main"
cpus = 1
memory = "1G"
agent = "local"
"""
HOUR = timedelta(hours=1)

DOOMED = """
import os, signal, sys
import ccs
from ccs.client.calls.island import IslandCalls

key, steps, hold, notice = sys.argv[1], int(sys.argv[2]), *sys.argv[3:]

def counted(call):
    async def step(*arguments, **keywords):
        global steps
        answer = await call(*arguments, **keywords)
        if not (steps := steps - 1):
            os.kill(os.getpid(), signal.SIGKILL)
        return answer
    return step

for name in ("submit", "reserve", "confirm"):
    setattr(IslandCalls, name, counted(getattr(IslandCalls, name)))
parts = [ccs.Part("east", ["touch", key]), ccs.Part("west"), ccs.Part("north", ["touch", key])]
ccs.Islands().coallocate(parts, key=key, time="1m", tentative=hold, notice=notice)
"""
PARTS = [Part("east", ["true"]), Part("west"), Part("north", ["true"])]
STEPS = {"1 held": 1, "2 held": 2, "3 held": 3, "1 confirmed": 4, "2 confirmed": 5, "all done": 6}
every_step = pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)


def write_config(site, islands):
    path = Path(site.env["XDG_CONFIG_HOME"], "ccs", "client.toml")
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (f'{name} = "{island.home.path}"\n' for name, island in islands.items())
    path.write_text("[islands]\n" + "".join(lines))


@pytest.fixture(scope="module")
def three(start_module_island):
    three = {name: start_module_island(CONFIG.format(name)) for name in NAMES}
    write_config(three["east"], three)
    return three


@pytest.fixture
def site(three, monkeypatch):
    """Where the user sits, with a client config that names all three."""
    monkeypatch.setenv("XDG_CONFIG_HOME", three["east"].env["XDG_CONFIG_HOME"])
    monkeypatch.chdir(three["east"].workdir)
    yield three["east"]
    write_config(three["east"], three)


@pytest.fixture
def clients(three):
    clients = {name: island.client() for name, island in three.items()}
    yield clients
    for client in clients.values():
        client.withdraw(*client.list())
        wait_for(lambda client=client: not client.list())


@pytest.fixture
def islands(site, clients):
    with ccs.Islands() as islands:
        yield islands


def booked(clients):
    return [record.state for client in clients.values() for record in client.list()]


def die_after(site, step, key, hold="10m", notice="1h"):
    command = [sys.executable, "-c", DOOMED, key, str(step), hold, notice]
    assert subprocess.run(command, env=site.env).returncode == -signal.SIGKILL


def before_hold(monkeypatch, action):
    """Have something happen between the search and the hold on the second island."""
    reserve = IslandCalls.reserve

    async def late(self, **options):
        if "tentative" in options:
            action(options)
        return await reserve(self, **options)

    monkeypatch.setattr(IslandCalls, "reserve", late)


def test_the_start_is_the_earliest_that_all_have(islands, clients):
    zero = datetime.now(UTC).replace(microsecond=0) + HOUR
    for name, (start, length) in {"east": (0, 1), "west": (1.5, 1), "north": (3, 1)}.items():
        clients[name].reserve(nodes=2, at=zero + start * HOUR, time=length * HOUR)
    parts = [Part(name) for name in NAMES]
    assert islands.common_start(parts, time="30m", not_before=zero) == zero + HOUR
    # A job's slot is longer than its limit, so it misses both gaps of half an hour.
    assert islands.common_start(PARTS[:2], time="31m", not_before=zero) == zero + 2.5 * HOUR
    assert islands.common_start(PARTS, time="30m", not_before=zero + 2 * HOUR) == zero + 4 * HOUR
    with pytest.raises(ccs.Refused, match=r"cannot start together by .* no room on north"):
        islands.coallocate(parts, time="1h", not_before=zero, latest=zero + 3.5 * HOUR)

    group = islands.coallocate(parts, time="1h", not_before=zero)
    assert (group.state, group.start) == (GroupState.PLANNED, zero + 4 * HOUR)
    assert [(it.island, it.record.start) for it in group.parts] == [(n, group.start) for n in NAMES]


def test_parts_start_together_and_know_each_others_nodes(site, islands, clients):
    (site.workdir / "meet.py").write_text(
        "import json, os, time\n"
        "seen = {k: v for k, v in os.environ.items() if k.startswith(('CCS_PART', 'CCS_GROUP'))}\n"
        "print(json.dumps([time.time(), os.environ['CCS_NODES'], seen]))\n"
    )
    clients["west"].reserve(on="west1", time="1h")  # So the nodes cannot be guessed.
    book = ("coallocate", "book", "--json", "-t", "1m", "--notice", "2s")
    parts = ("east -N 2", "west", "north")
    group = json.loads(site.ccs(*book, *parts, "--", sys.executable, "meet.py").stdout)
    for part in group["parts"]:
        assert clients[part["island"]].wait(part["id"], 60).state is State.COMPLETED

    told = [json.loads(Path(f"ccs-{group['key']}-{n}.out").read_text()) for n in (1, 2, 3)]
    ended = islands.group(group["key"])
    assert ended.state is GroupState.ENDED
    assert (
        min(began for began, _, _ in told) >= max(it.record.start for it in ended.parts).timestamp()
    )
    assert [nodes for _, nodes, _ in told][:2] == ["east1,east2", "west2"]
    for number, (_, _, seen) in enumerate(told, 1):
        assert (seen["CCS_GROUP"], seen["CCS_PART"]) == (group["key"], str(number))
        assert "CCS_GROUP_CONTACTS" not in seen
        for other, part in enumerate(ended.parts, 1):
            assert seen[f"CCS_PART_{other}_NODES"] == told[other - 1][1]
            assert seen[f"CCS_PART_{other}_ADDRESSES"].split(",") == ["127.0.0.1"] * len(
                part.record.nodes
            )
    assert "3 parts, ended" in site.ccs("coallocate", "show", group["key"]).stdout


def test_a_refusal_frees_every_part(islands, clients, monkeypatch):
    before_hold(monkeypatch, lambda asked: clients["west"].reserve(nodes=2, at="+30m", time="1h"))
    with pytest.raises(ccs.Refused, match=r"^west: "):
        islands.coallocate(PARTS, time="1m", at="+1h", key="refused")
    assert [it.record.state for it in islands.group("refused").parts] == [State.CANCELLED]
    assert booked(clients) == [State.PLANNED]


def test_a_start_that_somebody_snatches_is_searched_anew(islands, clients, monkeypatch):
    rivals = []

    def snatch(asked):
        if not rivals:
            rivals.append(clients["west"].reserve(nodes=2, at=asked["at"], time="1h"))

    before_hold(monkeypatch, snatch)
    group = islands.coallocate(PARTS, time="1m", notice="1h", not_before="+3h")
    assert group.start == rivals[0].end
    assert islands.group(group.key).parts[0].record.id == group.parts[0].record.id
    assert booked(clients) == [State.PLANNED] * 4


def test_an_undo_wins_over_a_coordinator_that_lives(islands, clients, monkeypatch):
    before_hold(monkeypatch, lambda asked: ccs.Islands().cancel("raced"))
    with pytest.raises(ccs.Refused, match=r"^east: "):
        islands.coallocate(PARTS, time="1m", notice="1h", key="raced")
    assert booked(clients) == []


def test_ctrl_c_frees_every_part(islands, clients, monkeypatch):
    before_hold(monkeypatch, lambda asked: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        islands.coallocate(PARTS, time="1m", notice="1h")
    assert booked(clients) == []


@every_step
def test_after_a_death_the_key_finishes_all_or_frees_all(site, islands, clients, step):
    die_after(site, step, key := f"finish{step}")
    assert booked(clients).count(State.PLANNED) == max(step - 3, 0)
    if step < 3:
        with pytest.raises(ccs.Refused, match=f"only {step} of its 3 parts"):
            islands.confirm(key)
    else:
        assert islands.confirm(key).state is GroupState.PLANNED
    assert booked(clients) == ([] if step < 3 else [State.PLANNED] * 3)


@every_step
def test_after_a_death_the_key_undoes_all(site, clients, step):
    die_after(site, step, key := f"undo{step}")
    assert len(booked(clients)) == min(step, 3)
    assert "is cancelled" in site.ccs("coallocate", "cancel", key).stdout
    assert booked(clients) == []
    assert site.ccs("coallocate", "confirm", key, check=False).returncode == 3


@every_step
def test_after_a_death_the_same_call_books_one_group(site, islands, clients, step):
    die_after(site, step, key := f"again{step}")
    group = islands.coallocate(PARTS, key=key, time="1m", notice="1h")
    assert {part.record.start for part in group.parts} == {group.start}
    assert booked(clients) == [State.PLANNED] * 3


def test_after_a_death_holds_lapse(site, islands, clients):
    for step in range(1, 6):
        die_after(site, step, f"lapse{step}", hold="8s", notice=f"{step}h")
    wait_for(lambda: State.TENTATIVE not in booked(clients))
    assert booked(clients) == [State.PLANNED] * 3  # One part of lapse4, and two of lapse5.
    for step in range(1, 6):
        with pytest.raises(ccs.Refused, match="is broken"):
            islands.confirm(f"lapse{step}")
    assert booked(clients) == []


def test_a_confirmed_part_does_not_run_without_the_others(site, islands, clients):
    die_after(site, 4, "alone", hold="8s", notice="8s")
    job = clients["east"].wait(islands.group("alone").parts[0].record, 60)
    assert (job.state, job.exit_code) == (State.FAILED, 125)
    assert b"was not confirmed in time" in b"".join(clients["east"].output(job))
    assert not Path("alone").exists()


def test_an_island_that_is_down_is_named_and_hides_no_group(site, three, islands, start_island):
    group = islands.coallocate(PARTS, time="1m", notice="1h")
    write_config(site, three | {"west": start_island(up=False)})
    for verb in ("show", "confirm", "cancel"):
        result = site.ccs("coallocate", verb, group.key, check=False)
        assert (result.returncode, result.stderr[:10]) == (4, "ccs: west:")
    states = [part.record.state for part in islands.group(group.key).parts]
    assert states == [State.CANCELLED, State.PLANNED, State.CANCELLED]


def test_clocks_that_disagree_are_refused(site, three, clients, start_island, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import time\nreal = time.time\ntime.time = lambda: real() + 90\n"
    )
    fast = start_island(up=False)
    fast.env["PYTHONPATH"] = str(tmp_path)
    fast.up(CONFIG.format("fast").replace("local", "emulated"))
    parts = [Part("east"), Part("fast")]
    with ccs.Islands(clients | {"fast": fast.client()}) as islands:
        with pytest.raises(ccs.Refused, match=r"clock of fast is 1m\d+s ahead of that of east"):
            islands.coallocate(parts, time="1m")
        assert booked(clients) == []
        group = islands.coallocate(parts, time="1m", max_skew="2m")
    assert group.start > datetime.now(UTC) + timedelta(seconds=60)


def test_asyncio_books_and_undoes_a_group(site, clients):
    async def main():
        async with ccs.AsyncIslands() as islands:
            group = await islands.coallocate(PARTS, time="1m", notice="1h")
            assert booked(clients) == [State.PLANNED] * 3
            assert (await islands.cancel(group.key)).state is GroupState.BROKEN

    asyncio.run(main())
    assert booked(clients) == []


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["east", "west"], 2, "Give --time"),
        (["-t1m", "east", "south"], 2, "No island is named 'south'"),
        (["-t1m", "east", "east"], 2, "Two parts are on east"),
        (["-t1m", "east --at 14:00"], 2, "In the part 'east --at 14:00'"),
        (["-t1m", "east", "west -N 3"], 3, "west: "),
        (["-t1m", "east", "--key", "a b"], 2, "A group's key"),
    ],
)
def test_a_mistake_is_named(site, clients, words, status, cause):
    result = site.ccs("coallocate", "book", *words, check=False)
    assert (result.returncode, booked(clients)) == (status, [])
    assert cause in result.stderr


def test_a_job_goes_once_to_the_island_that_starts_it_soonest(site, islands, clients):
    for name, hours in {"east": 3, "west": 1, "north": 2}.items():
        clients[name].reserve(nodes=1, time=hours * HOUR)
    submit = ("submit", "--json", "-N2", "-t5h", "--key", "once", "--island")
    job = json.loads(site.ccs(*submit, "all", "--", "true").stdout)
    assert (job["island"], clients["west"].get(job["id"]).state) == ("west", State.PLANNED)
    again = json.loads(site.ccs(*submit, "north,west", "--", "true").stdout)
    assert (again["island"], again["id"]) == ("west", job["id"])
    assert islands.submit(["true"], nodes=2, time="5h").island == "north"


def test_islands_are_asked_at_once(islands, monkeypatch):
    offers, all_asked = IslandCalls.offers, threading.Barrier(len(NAMES), timeout=30)

    async def in_step(self, **options):
        all_asked.wait()
        return await offers(self, **options)

    monkeypatch.setattr(IslandCalls, "offers", in_step)
    starts = islands.starts(time="1m")
    assert {name: type(start) for name, start in starts.items()} == dict.fromkeys(NAMES, datetime)


def test_an_island_with_room_for_only_some_of_a_job_is_skipped(islands, clients):
    clients["west"].reserve(nodes=1, time="1h")
    for name in ("east", "north"):
        clients[name].drain(f"{name}1", "test")
    skipped = []
    try:
        assert islands.submit(["true"], nodes=2, time="1m", skipped=skipped.append).island == "west"
    finally:
        for name in ("east", "north"):
            clients[name].resume(f"{name}1")
    assert [str(error).partition(":")[0] for error in skipped] == ["east", "north"]
    with pytest.raises(ccs.Refused, match="No island takes it"):
        islands.submit(["true"], nodes=3)
    with pytest.raises(ccs.InvalidInput, match="--after names a request of one island"):
        islands.submit(["true"], after=1)


MEET = """
import os, socket, sys, time
where = os.environ["CCS_PART_1_ADDRESS"], int(sys.argv[1])
if os.environ["CCS_PART"] == "1":
    print(socket.create_server(where).accept()[0].recv(99).decode())
else:
    while (link := socket.socket()).connect_ex(where):
        time.sleep(0.05)
    link.send(b"hello from " + os.environ["CCS_NODE"].encode())
"""


@pytest.fixture(scope="module")
def heads(start_module_island):
    names = ("east", "west")
    return {name: Loopback(start_module_island, CONFIG.format(name)).head for name in names}


def over_tls(heads, scopes, user=None):
    def connect(head):
        keys = head.client().access.create_token("laptop", scopes=scopes).environment
        return ccs.Client(
            server=keys["CCS_SERVER"], ca=keys["CCS_CA"], token=keys["CCS_TOKEN"], user=user
        )

    return {name: connect(head) for name, head in heads.items()}


def test_parts_on_sites_that_share_no_config_meet_over_the_network(heads, tmp_path):
    clients = over_tls(heads, "submit,tokens")
    command = [sys.executable, "-c", MEET, str(free_ports())]
    parts = [Part(name, command) for name in clients]
    with ccs.Islands(clients) as islands:
        group = islands.coallocate(parts, time="1m", notice=2, chdir=tmp_path, clean_env=True)
        assert islands.wait(group.key, 60).parts[0].addresses == ("127.0.0.1",)
    job = clients["east"].wait(group.parts[0].record, 60)
    assert b"".join(clients["east"].output(job)).startswith(b"hello from west")
    assert clients["west"].access.tokens()[-1].scopes == ("read",)


def test_an_undo_revokes_the_tokens_of_its_parts_and_no_others(heads):
    def holders():
        names = (it.name for client in clients.values() for it in client.access.tokens())
        return [name for name in names if name in ("group gone", "group kept")]

    clients = over_tls(heads, "submit,tokens")
    parts = [Part(name, ["true"]) for name in clients]
    with ccs.Islands(clients) as islands:
        for key in ("gone", "kept"):
            islands.coallocate(parts, key=key, time="1m", notice="9h")
        assert holders() == ["group gone", "group kept"] * 2
        islands.cancel("gone")
    assert holders() == ["group kept"] * 2


def test_asyncio_runs_a_job_over_tls(heads):
    keys = heads["east"].client().access.create_token("laptop").environment
    place = {"server": keys["CCS_SERVER"], "ca": keys["CCS_CA"]}

    async def main():
        async with ccs.AsyncClient(**place, token="wrong") as stranger:
            with pytest.raises(ccs.Denied):
                await stranger.list()
        async with ccs.AsyncClient(**place, token=keys["CCS_TOKEN"]) as client:
            job = await client.submit(["echo", "hello"], time="1m", chdir="/", attached=True)
            return [piece async for piece in client.output(job, follow=True)]

    assert b"".join(asyncio.run(main())) == b"hello\n"


def test_a_key_is_of_use_only_to_the_owner_and_to_operators(heads, unix_users):
    owner, other = (user.pw_name for user in unix_users)
    own, others = (over_tls(heads, "submit,delegate", name) for name in (owner, other))
    with ccs.Islands(own) as islands, ccs.Islands(others) as intruder:
        group = islands.coallocate([Part("east"), Part("west")], time="1m", notice="1h")
        labels = {**group.parts[0].record.labels, "group.place": "1 of 1, try 9"}
        lookalike = others["east"].reserve(time="1m", at="+5h", label=labels)
        with pytest.raises(ccs.Denied):
            intruder.cancel(group.key, user=owner)
        assert islands.group(group.key) == group

    with ccs.Islands(over_tls(heads, "submit,operate")) as operator:
        undone = operator.cancel(group.key, user=owner)
    assert [part.record.state for part in undone.parts] == [State.CANCELLED] * 2
    assert others["east"].get(lookalike).state is State.PLANNED


def test_a_job_inherits_no_token_of_another_island_and_nothing_of_a_portal(
    heads, unix_users, monkeypatch
):
    def variables(client):
        job = client.submit(["env"], time="1m", chdir="/", attached=True)
        return b"".join(client.output(job, follow=True)).decode()

    own = over_tls(heads, "submit")["east"]
    portal = over_tls(heads, "submit,delegate", unix_users[0].pw_name)["east"]
    monkeypatch.setenv("CCS_TOKEN", "for-elsewhere")
    monkeypatch.setenv("PASSWORD", "of-the-portal")
    seen = variables(own)
    assert ("for-elsewhere" in seen, "of-the-portal" in seen) == (False, True)
    seen = variables(portal)
    assert ("PATH=" in seen, "of-the-portal" in seen) == (True, False)
    assert f"HOME={unix_users[0].pw_dir}\n" in seen
