"""The config's [head]."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from ccs.config.values import Duration, Table
from ccs.model.errors import InvalidInput
from ccs.model.head import Head, Port

_DEFAULT = Head()


def checked_address(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text.partition("%")[0]))
    except ValueError:
        if len(text) < 254 and re.fullmatch(r"\w[\w-]{0,62}(\.[\w-]{1,63})*", text, re.ASCII):
            return text
    raise InvalidInput(f"{text[:80]!r} is no host name or IP address. Write one, without a port.")


def _database(url: str) -> str:
    if not url.startswith(("postgresql://", "postgres://")):
        raise InvalidInput('Write a URL such as "postgresql://ccs:PASSWORD@db.example.org/ccs".')
    return url


_Address = Annotated[str, AfterValidator(checked_address)]


class HeadTable(Table, place="in [head]"):
    addresses: list[_Address] = Field(default_factory=list)
    database: Annotated[str, AfterValidator(_database)] | None = None
    port: int = Field(default=_DEFAULT.port, ge=1, le=2**16 - len(Port))
    listen: _Address | None = None
    certificate_lifetime: Duration = _DEFAULT.certificate_lifetime

    def read(self, directory: Path) -> Head:
        return Head(
            tuple(self.addresses), self.database, self.port, self.listen, self.certificate_lifetime
        )
