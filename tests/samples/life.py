"""What happens on the island that becomes a sample: every term, and every state."""

import os
from pathlib import Path

from ccs import Client, State
from tests.harness import wait_for

CONFIG = """\
name = "sample"

[planning]
kill_grace = "1s"

[isolation]
cgroups = false

[hook]
script = "nothing.sh"

[licences]
solver = 2

[[qos]]
name = "idle"
preemptible = true

[[deployments]]
name = "image"
setup = "nothing.sh"
setup_time = "1m"

[[partitions]]
name = "real"

[[partitions]]
name = "whole"
sharing = "whole-node"
topology = "adjacent"

[[partitions]]
name = "shared"

[[nodes]]
names = "here"
partition = "real"
cpus = 4
memory = "4G"
gpus = 0
agent = "local"

[[nodes]]
names = "w[1-5]"
partition = "whole"
cpus = 2
memory = "2G"
agent = "emulated"

[[nodes]]
names = "s[1-2]"
partition = "shared"
cpus = 8
memory = "8G"
gpus = [{ model = "a100", memory = "80G", count = 2 }]
features = ["fast"]
resources = { scratch = 100 }
agent = "emulated"
"""
GATED = "touch began$0; until [ -e gate ]; do sleep 0.05; done; exit 5"


def grant(client: Client) -> int:
    """Returns the id of a token."""
    access = client.access
    access.set_account("past", add=["root", "@root"])
    access.set_account("lab", add="root", cpu_hours=1e6, gpu_hours=1e3, period="year")
    access.set_account("group", parent="lab", shares=3)
    access.revoke_token(access.create_token("revoked").id)
    access.create_token("portal", scopes="read,submit,delegate", acts_for="@root")
    return access.create_token("sample").id


def finish_some(client: Client) -> None:
    def run(*command, **options):
        return client.wait(client.submit(command, account="past", **{"time": "1m"} | options))

    run("echo", "naïve 'text'", name="naïve 'name'", deadline="+1h", env={"A": "1"})
    run(script=b"#!/bin/sh\nexit $CCS_ARRAY_INDEX\n", array="0-1%1", key="once")
    run("sleep", "9", time="1s")
    run("no-such-command")
    client.wait(client.submit(["echo", "kept"], attached=True))
    client.cancel(client.submit(["true"], hold=True))


def run_campaigns(client: Client) -> None:
    steps = [
        {"name": "make", "range": "1-2", "command": "echo {item}"},
        {"name": "sum", "after": "make", "gather": True, "command": ["cat"]},
    ]
    pilots = {"max": 1, "cpus": 1, "logs": "."}
    client.campaigns.wait(client.campaigns.create({"steps": steps, "pilots": pilots}))
    steps[0] |= {"command": "test {item} = 1", "retries": 0}
    client.campaigns.wait(
        client.campaigns.create({"out": "half", "steps": steps, "pilots": pilots})
    )
    wait_for(lambda: not client.list())


def plan_some(client: Client) -> None:
    """On emulated nodes, so that opening the sample runs nothing."""

    def job(**options):
        return client.submit(["true"], **{"partition": "whole", "time": "1h"} | options)

    def shared(**options):
        return job(partition="shared", **options)

    client.drain("w5", "a fan is broken")
    running = job(nodes=3, time="2d", extend="1h", extensions=2, signal="TERM@5m", if_caught=True)
    client.wait(running, start=True)
    client.extend(running, "1h")
    job(nodes=1, deploy="image")
    job(nodes=2, guarantee=True, requeue=2, notify="end", mail="ada@example.org", priority=5)
    job(nodes="2-4:pow2", time=None, work="8h", efficiency=0.9, prefer="largest")
    job(nodes="2-4:2", time=("1h", "2h"), not_before="+3d", exclude="w5")
    job(nodes=2, deadline="+30d", spare_nodes=1, spare_time="1h")
    job(nodes=4, time="20h", restartable=True, min_slice="1h", label={"by": "hand"})
    job(after=running, after_any=job(hold=True), after_failure=job(hold=True))
    shared(gpus="a100:1", gpu_mem="40G", mem="1G", cpus=2, licence="solver:1", account="lab")
    shared(nodes=2, tasks=4, tasks_per_node=2, mem_per_cpu="512M", gpus_per_node=1, feature="fast")
    shared(resource="scratch:60", guarantee=True)
    shared(gpus=0.25, guarantee=True, image="docker://example.org/tool", mount="/data:/in:ro")
    shared(exclusive=True, on="s2", at="+5d")
    shared(background=True)
    shared(qos="idle", exclusive=True, nodes=2, time="9d")

    lent = {"lend": True, "release_idle": "1h", "users": "nobody", "accounts": "lab"}
    room = client.reserve(partition="whole", nodes=2, time="4h", at="+40d", **lent)
    client.submit(["true"], inside=room, time="1h")
    client.reserve(partition="shared", cpus=1, time="1h", at="+50d", every="week", count=2)
    client.reserve(partition="shared", cpus=1, time="1h", at="+70d", tentative="10d")
    client.maintain("1h", on="w[1-4]", at="+80d")


def start_two(client: Client) -> dict[str, int]:
    """For the spool: one that will end while the island is down, and one that will be lost."""
    ids = {
        name: client.submit(["sh", "-c", GATED, name], name=name, output=os.devnull).id
        for name in ("ends", "lost")
    }
    wait_for(lambda: all(Path(f"began{name}").exists() for name in ids))
    assert {client.get(id).state for id in ids.values()} == {State.RUNNING}
    return ids
