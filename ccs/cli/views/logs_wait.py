"""The commands `ccs logs` and `ccs wait`."""

import threading
import time
from collections.abc import Iterable

import click

import ccs
from ccs.cli.common.options import DURATION, ID, island_and_json, pass_client
from ccs.cli.common.output import notice, print_json, say
from ccs.display import wording
from ccs.display.terminal import write_all
from ccs.model.errors import CcsError
from ccs.model.states import State
from ccs.model.terms import Kind


@click.command()
@click.argument("id", type=ID)
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@island_and_json
def logs(id: str, follow: bool, island: str | None, as_json: bool) -> None:
    """Print a job's output.

    \b
    Examples:
      ccs logs 7
      ccs logs -f 7_42      one element of an array, as it is written
    """
    client = ccs.Client(island)
    job = client.get(id)
    if job.kind is Kind.JOB and not job.attempt and not job.elements:
        notice(f"ccs: no output{'' if job.state.is_final else ' yet'}. {wording.standing(job)}")
    if as_json:
        streams = {
            stream: b"".join(client.output(job, follow=follow, stream=stream))
            for stream in ("stdout", "stderr")
        }
        print_json({name: data.decode(errors="replace") for name, data in streams.items()})
    else:
        copy_output(client, job, follow=follow)


@click.command()
@click.argument("ids", type=ID, nargs=-1, required=True, metavar="ID...")
@click.option("--timeout", type=DURATION, help="Give up after this long.")
@pass_client
def wait(client: "ccs.Client", ids: tuple[str, ...], timeout: int | None, as_json: bool) -> int:
    """Wait until requests have ended. The exit status is 0 if all completed.

    \b
    Examples:
      ccs wait 7 8 && echo both completed
      ccs wait --timeout 10m 7
    """
    began = time.monotonic()
    ended = []
    for record in [client.get(id) for id in ids]:  # A wrong id fails before any waiting.
        left = None if timeout is None else began + timeout - time.monotonic()
        try:
            ended.append(client.wait(record, left))
        except TimeoutError:
            raise CcsError(f"Gave up waiting. {wording.standing(client.get(record))}") from None
        if not as_json:
            say(wording.standing(ended[-1]))
    if as_json:
        print_json([wording.as_document(record) for record in ended])
    return int(any(record.state is not State.COMPLETED for record in ended))


def copy_output(client: "ccs.Client", job: "ccs.Record", *, follow: bool, stdout: int = 1) -> None:
    """Copy a job's stdout to the file descriptor `stdout` and its stderr to ours, side by side."""
    failures: list[Exception] = []

    def copy_stderr() -> None:
        try:
            _copy(client.output(job, follow=follow, stream="stderr"), 2)
        except (CcsError, OSError) as error:
            failures.append(error)

    beside = threading.Thread(target=copy_stderr, daemon=True)
    beside.start()
    _copy(client.output(job, follow=follow), stdout)
    beside.join()
    if failures:
        raise failures[0]


def _copy(pieces: Iterable[bytes], descriptor: int) -> None:
    # Avoid sys.stdout, since a thread must not hold its lock when Python exits.
    for piece in pieces:
        write_all(descriptor, piece)
