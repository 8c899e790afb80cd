"""Real jobs that several modules need, and ways to look at them."""

from ccs import State
from tests.harness import wait_for

SAY_TIME = ["date", "+%s.%N"]
SLEEP = ["sleep", "600"]


def shell(client, script, **options):
    return client.submit(["sh", "-c", script], **options)


def until_told(client, name, **options):
    """A job that ends when a file of that name appears."""
    return shell(client, f"until [ -e {name} ]; do sleep 0.02; done", **options)


def lines(client, job, at_least=1):
    def read():
        found = b"".join(client.output(job)).decode().splitlines()
        return len(found) >= at_least and found

    return wait_for(read)


def real_start(client, job):
    assert client.wait(job, timeout=30).state is State.COMPLETED
    return float(b"".join(client.output(job)))


def happenings(client, request):
    return [event.what for event in client.history(request)]
