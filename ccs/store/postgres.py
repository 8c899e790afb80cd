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

# The URL may say otherwise. A server that is cut off must not hold a caller for minutes.
_DEFAULTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "5000",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
}


class _TextWithoutNul(StrDumperUnknown):
    """PostgreSQL cannot hold a NUL, and one user's text must not fail a cycle for all."""

    def dump(self, obj: str) -> Buffer | None:
        return super().dump(obj.replace("\0", "\N{REPLACEMENT CHARACTER}"))


def connect(url: str, application: str) -> Connection:
    """Transactions are the caller's to begin."""
    try:
        settings = _DEFAULTS | conninfo_to_dict(url)
        settings |= {"application_name": application, "client_encoding": "UTF8"}
        connection = psycopg.connect(make_conninfo("", **settings), autocommit=True)
    except Error as error:
        raise unreachable(error) from error
    encoding = connection.info.parameter_status("server_encoding")
    if encoding != "UTF8":
        connection.close()
        raise CcsError(
            f"The database in head.database has the encoding {encoding}. "
            "Make one with: createdb --encoding UTF8 --template template0"
        )
    connection.adapters.register_dumper(str, _TextWithoutNul)
    return connection


def unreachable(error: BaseException) -> Unreachable:
    cause = str(error).partition("\n")[0].rstrip(".")
    return Unreachable(f"The island cannot use its PostgreSQL database (head.database): {cause}.")
