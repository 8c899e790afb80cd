"""The command `ccs web`."""

from pathlib import Path

import click

from ccs.cli.common.options import island_and_json
from ccs.cli.common.output import notice, print_result
from ccs.cli.jobs.submit import connect

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 7480, or else a free one.")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Beyond loopback, with TLS.")
@click.option("--cert", type=_FILE, help="A certificate for TLS, in PEM format.")
@click.option("--key", type=_FILE, help="Its key, unless that is in the same file.")
@island_and_json
def web(
    port: int | None,
    host: str,
    cert: Path | None,
    key: Path | None,
    island: str | None,
    as_json: bool,
) -> None:
    """Serve the web UI, and print a link that signs you in.

    It has your rights and no others, and whoever has the link has them too, until you stop it.

    \b
    Examples:
      ccs web
      ssh -t -L 7480:localhost:7480 login-node ccs web --port 7480
      ccs web --host 0.0.0.0 --cert host.pem --key host.key
    """
    from ccs.web.authentication import Endpoint
    from ccs.web.server import serve

    def announce(endpoint: Endpoint) -> None:
        print_result({"url": endpoint.link}, endpoint.link, as_json)
        notice("ccs: this link signs you in, so keep it to yourself. Ctrl-C stops the web UI.")

    if key and not cert:
        raise click.UsageError("--key goes with --cert.")
    connect(island).close()
    serve(island, host, port, (cert, key or cert) if cert else None, announce)
