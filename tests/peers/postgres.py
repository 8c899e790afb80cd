"""A real PostgreSQL server, in a temporary directory."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tests.harness import wait_for
from tests.needs import need


class Postgres:
    """It trusts whoever reaches its Unix socket, or `address` if it has one."""

    def __init__(self, directory: Path, bin: Path, address: str, prefix: Sequence[str]) -> None:
        self.directory, self._bin, self._address, self._prefix = directory, bin, address, prefix
        self._as_owner = []
        self._made = self._used = 0
        if os.geteuid() == 0:  # It refuses to run as root.
            owner = pwd.getpwnam("nobody")
            os.chown(directory, owner.pw_uid, owner.pw_gid)
            ids = [f"--reuid={owner.pw_uid}", f"--regid={owner.pw_gid}"]
            self._as_owner = ["setpriv", *ids, "--clear-groups"]
        options = ["--no-sync", "--auth=trust", "--username=postgres", "-E", "UTF8", "--locale=C"]
        command = [*self._as_owner, bin / "initdb", *options, directory / "data"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd="/")
        with (directory / "data" / "pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet trust\n")

    def start(self) -> None:
        options = ["-D", self.directory / "data", "-k", self.directory, "-h", self._address, "-F"]
        command = [*self._prefix, *self._as_owner, self._bin / "postgres", *options]
        with (self.directory / "log").open("a") as log:
            self.process = subprocess.Popen(command, stderr=log, cwd="/")

        def is_ready() -> bool:
            assert self.process.poll() is None, (self.directory / "log").read_text()
            probe = [self._bin / "pg_isready", "-q", "-h", self.directory, "-U", "postgres"]
            return subprocess.run(probe).returncode == 0

        wait_for(is_ready, 60)

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        """After SIGQUIT it starts as after a crash."""
        self.process.send_signal(how)
        self.process.wait(60)

    def new_database(self) -> str:
        """The URL of an empty one, whose owner has no other privilege."""
        self._used += 1
        name = f"island{self._used}"
        if self._used > self._made:
            self._made += 1
            self.sql(f"CREATE ROLE {name} LOGIN", f"CREATE DATABASE {name} OWNER {name}")
        if self._address:
            return f"postgresql://{name}@{self._address}/{name}"
        return f"postgresql://{name}@/{name}?host={self.directory}"

    def keep_tables_in(self, directory: Path, url: str) -> None:
        """Those that the owner of this database makes from now on."""
        role = urlsplit(url).username
        directory.mkdir()
        os.chown(directory, self.directory.stat().st_uid, -1)
        self.sql(
            f"CREATE TABLESPACE {role} OWNER {role} LOCATION '{directory}'",
            f"ALTER ROLE {role} SET default_tablespace = {role}",
        )

    def recycle(self) -> None:
        """Empty the databases, to hand them out again. New ones take far longer."""
        for name in (f"island{number + 1}" for number in range(self._used)):
            end = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{name}'"
            self.sql(
                end,
                f"DROP OWNED BY {name} CASCADE",
                f"ALTER ROLE {name} LOGIN",
                f"GRANT ALL ON DATABASE {name} TO {name}",
                database=name,
            )
        self._used = 0

    def sql(self, *statements: str, database: str = "postgres") -> str:
        command = [self._bin / "psql", "-XAtq", "-h", self.directory, "-Upostgres", "-d", database]
        command += ["--set=ON_ERROR_STOP=1", "--command=SET client_min_messages = warning"]
        command += [f"--command={statement}" for statement in statements]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def running_postgres(address: str = "", prefix: Sequence[str] = ()) -> Iterator[Postgres]:
    """In a network namespace: `running_postgres("10.0.0.1", ["ip", "netns", "exec", name])`."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    need(found, "PostgreSQL")
    with tempfile.TemporaryDirectory(prefix="ccs-postgres-") as directory:
        server = Postgres(Path(directory), Path(found).resolve().parent, address, prefix)
        server.start()
        try:
            yield server
        finally:
            server.stop()
