"""The config's [isolation]."""

from pydantic import Field

from ccs.config.values import Table
from ccs.model.isolation import Isolation


class IsolationTable(Table, place="in [isolation]"):
    cgroups: bool = True
    processes_per_cpu: int = Field(default=4096, ge=16, le=2**22)

    def read(self) -> Isolation:
        return Isolation(self.cgroups, self.processes_per_cpu)
