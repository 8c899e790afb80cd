"""The config's [access]."""

from pydantic import Field

from ccs.config.values import Hosts, Table, Word
from ccs.model.access import Access


class AccessTable(Table, place="in [access]"):
    administrators: list[Word] = Field(default_factory=list)
    operators: list[Word] = Field(default_factory=list)
    admin_hosts: Hosts | None = None
    require_account: bool = False

    def read(self) -> Access:
        return Access(
            administrators=frozenset(self.administrators),
            operators=frozenset(self.operators),
            admin_hosts=frozenset(self.admin_hosts or ()),
            require_account=self.require_account,
        )
