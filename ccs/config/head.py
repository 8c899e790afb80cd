"""The config's [head]."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from ccs.config.charter import checked_address
from ccs.config.database import DatabaseUrl
from ccs.config.values import Duration, Table
from ccs.model.head import Head, Port

_DEFAULT = Head()


_Address = Annotated[str, AfterValidator(checked_address)]


class HeadTable(Table, place="in [head]"):
    addresses: list[_Address] = Field(default_factory=list)
    database: DatabaseUrl | None = None
    port: int = Field(default=_DEFAULT.port, ge=1, le=2**16 - len(Port))
    listen: _Address | None = None
    certificate_lifetime: Duration = _DEFAULT.certificate_lifetime

    def read(self, directory: Path) -> Head:
        return Head(
            tuple(self.addresses), self.database, self.port, self.listen, self.certificate_lifetime
        )
