"""Connections to PostgreSQL. Only an island that uses it loads the driver, or needs to have it."""

from ccs.model.errors import CcsError, Unreachable

try:
    import psycopg
    from psycopg.abc import Buffer
    from psycopg.conninfo import conninfo_to_dict, make_conninfo
    from psycopg.rows import TupleRow
    from psycopg.types.string import StrDumperUnknown
except ImportError as error:
    raise CcsError(
        "head.database needs PostgreSQL's driver. Install it: pip install 'ccs-planner[postgres]'"
    ) from error

Connection = psycopg.Connection[TupleRow]
Error = psycopg.Error

# The URL can override these defaults, which keep a lost server from blocking for minutes.
_DEFAULTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "5000",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "target_session_attrs": "read-write",  # Otherwise libpq might choose a replica.
}
_OLDEST_SERVER = 14

# A site may have set other defaults. The keepalives are the server's own: by default it holds
# the locks of a client that was cut off for over two hours.
_SETTINGS = """
    SET default_transaction_isolation = 'read committed';
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1; SET tcp_user_timeout = 15000;
    -- A plan that was cached while a table was small would scan it once for each row.
    SET plan_cache_mode = force_custom_plan;
    -- What is acknowledged must be on disk. Every other value waits for at least that.
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off'
"""

_DISK_FULL = "53100"


class _TextWithoutNul(StrDumperUnknown):
    """Replaces NULs, which PostgreSQL rejects, so that one user's text cannot fail a cycle."""

    def dump(self, obj: str) -> Buffer | None:
        return super().dump(obj.replace("\0", "\N{REPLACEMENT CHARACTER}"))


def connect(url: str, application: str) -> Connection:
    """Connect in autocommit mode. The caller begins any transactions itself."""
    try:
        settings = _DEFAULTS | conninfo_to_dict(url)
        settings |= {"application_name": application, "client_encoding": "UTF8"}
        connection = psycopg.connect(make_conninfo("", **settings), autocommit=True)
        if problem := _unfitness(connection.info):
            connection.close()
            raise CcsError(f"The database in head.database {problem}")
        connection.execute(_SETTINGS)
    except Error as error:
        raise unreachable(error) from error
    connection.adapters.register_dumper(str, _TextWithoutNul)
    return connection


def _unfitness(server: psycopg.ConnectionInfo) -> str:
    if (version := server.server_version // 10_000) < _OLDEST_SERVER:
        return f"is on PostgreSQL {version}. Use {_OLDEST_SERVER} or newer."
    if (encoding := server.parameter_status("server_encoding")) != "UTF8":
        remedy = "createdb --encoding UTF8 --template template0"
        return f"has the encoding {encoding}. Make one with: {remedy}"
    return ""


def is_passing(error: BaseException | None) -> bool:
    """Tell whether the connection was lost (no code, or class 08) or shut down (class 57P)."""
    return isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(
        ("08", "57P")
    )


def unreachable(error: BaseException) -> Unreachable:
    cause = str(error).partition("\n")[0].rstrip(".")
    if getattr(error, "sqlstate", None) == _DISK_FULL and "No space left" not in cause:
        cause = f"its disk is full ({cause})"  # After a short write, PostgreSQL does not say so.
    return Unreachable(f"The island cannot use its PostgreSQL database (head.database): {cause}.")
