"""The config's [head]."""

import re
from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator, Field

from ccs.config.cluster_config import checked_address
from ccs.config.values import Duration, Table
from ccs.model.errors import InvalidInput
from ccs.model.head import Head, Port

_DEFAULT = Head()


def _url(text: str) -> str:
    """Refuse passwords in the URL, so that it can be copied to a standby, logged and listed."""
    if not text.startswith(("postgresql://", "postgres://")) or not text.isprintable():
        raise InvalidInput('Write a URL such as "postgresql://ccs@db.example.org/ccs".')
    if re.search(r"^\w+://[^@:]*:.*@|[?&](ssl)?password=", unquote(text)):
        raise InvalidInput(
            "A password does not belong in the config. Write the line *:*:*:*:PASSWORD into a "
            "file of mode 600, and end the URL with ?passfile=/path/of/that/file."
        )
    return text


DatabaseUrl = Annotated[str, AfterValidator(_url)]
_Address = Annotated[str, AfterValidator(checked_address)]


class HeadTable(Table, place="in [head]"):
    addresses: list[_Address] = Field(default_factory=list)
    database: DatabaseUrl | None = None
    port: int = Field(default=_DEFAULT.port, ge=1, le=2**16 - len(Port))
    listen: _Address | None = None
    certificate_lifetime: Duration = _DEFAULT.certificate_lifetime

    def read(self) -> Head:
        return Head(
            tuple(self.addresses), self.database, self.port, self.listen, self.certificate_lifetime
        )
