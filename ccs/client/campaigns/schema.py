"""The keys of a campaign's file, each checked by itself. docs/campaigns.md explains them."""

import os
import re
import shutil
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ccs.client.campaigns import limits
from ccs.config.values import Duration, Memory, Table
from ccs.model.errors import InvalidInput

_SOURCES = ("input", "glob", "range", "csv", "after")


def _text(value: object) -> object:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(value, str) and "\0" in value:
        raise InvalidInput("It must not hold a NUL character.")
    return value


def _given(value: object) -> object:
    if value == "":  # An unset shell variable gives an empty string.
        raise InvalidInput("It must not be empty.")
    return value


def _command(value: object) -> object:
    if not isinstance(value, str):
        return _one_or_more(value)
    # Where sh is dash, `[[ ]]` takes the wrong branch.
    return ["bash" if shutil.which("bash") else "sh", "-c", value]


def _one_or_more(value: object) -> object:
    return list(value) if isinstance(value, list | tuple) else [value]


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", text):
        raise InvalidInput(f"{text[:100]!r} must be up to 100 letters, digits, dots and dashes.")
    return text


Text = Annotated[str, BeforeValidator(_text)]
Texts = Annotated[list[Text], BeforeValidator(_one_or_more)]
Place = Annotated[Text, BeforeValidator(_given)]
Name = Annotated[str, AfterValidator(_name)]
Command = Annotated[list[Text], BeforeValidator(_command), Field(min_length=1)]
Settings = Annotated[list[dict[str, str | int]], BeforeValidator(_one_or_more)]
Size = Annotated[int, Field(ge=1, le=10**9)]
Width = Annotated[int, Field(ge=1, le=limits.MAX_WIDTH)]
Retries = Annotated[int, Field(ge=0, le=limits.MAX_RETRIES)]


class FetchTable(Table):
    url: Text
    sha256: str = Field(pattern=r"^([0-9a-fA-F]{64}|\{.+\})$")


class StepTable(Table):
    name: Name
    command: Command
    input: Place | None = None
    glob: Place | None = None
    range: Annotated[str, BeforeValidator(_given)] | None = None
    csv: Place | None = None
    after: Texts = Field(default_factory=list)
    lines: Size | None = None
    records: Size | None = None
    gather: bool = False
    by: Annotated[str, BeforeValidator(_given)] | None = None
    cpus: Width = 1
    mem: Memory | None = None
    gpus: int = Field(default=0, ge=0, le=1_024)
    nodes: Width | None = None
    time: Duration | None = None
    retries: Retries | None = None
    fetch: dict[Name, FetchTable] = Field(default_factory=dict)
    suffix: str = Field(default=".out", pattern=r"^\.[\w.-]{1,30}$")

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        sources = [key for key in _SOURCES if getattr(self, key)]
        if len(sources) > 1:
            raise InvalidInput(f"Tasks come from {sources[0]} or from {sources[1]}, not from both.")
        if self.lines and self.records:
            raise InvalidInput("Split by lines or by records, not by both.")
        if (self.lines or self.records) and not (self.input or self.glob or self.after):
            raise InvalidInput("There is nothing to split. Give an input or a glob.")
        if (self.gather or self.by) and not self.after:
            raise InvalidInput('There is nothing to gather. Name a step: after = "map".')
        if (self.lines or self.records) and (self.gather or self.by or len(self.after) > 1):
            raise InvalidInput("A step cannot both gather and split. Make two steps of it.")
        return self


class PilotsTable(Table):
    max: int = Field(default=100, ge=1, le=limits.MAX_PILOTS)
    cpus: Width | None = None
    time: Duration | None = None
    background: bool = False
    partition: str | None = None
    account: str | None = None
    feature: Texts = Field(default_factory=list)
    exclude: Texts = Field(default_factory=list)
    check: Command | None = None
    scratch: Text | None = None
    logs: Text | None = None
    lease: Duration = 60


class CampaignTable(Table):
    name: str | None = Field(default=None, max_length=100)
    out: Annotated[list[Place], BeforeValidator(_one_or_more)] = Field(
        default=["results"], min_length=1, max_length=16
    )
    chdir: Text = "."
    retries: Retries = 3
    mail: bool | str = True
    web: str = Field(default="http://127.0.0.1:7480", pattern=limits.WEB_ADDRESS)
    resume: bool = False
    force: bool = False
    pilots: PilotsTable = PilotsTable()
    launchers: dict[Name, Settings] = Field(default_factory=dict)
    steps: list[StepTable] = Field(min_length=1, max_length=limits.MAX_STEPS)
