"""The one reader of the options in a job's script, however the script is submitted.

`#CCS` lines win over `#SBATCH` lines, and what is given beside the script wins over both.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, TypeAlias, cast

from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_NAME_LENGTH
from ccs.parsing.command import StrPath, plain_script, read_script
from ccs.parsing.keywords import JobOptions, Options, overlay

Notice: TypeAlias = Callable[[str], None]

_MAX_LINES, _MAX_LINE_LENGTH = 2_000, 65_536
_MARK = re.compile(
    r"(?P<indent>\s*)#(?:(?P<slurm>SBATCH)|CCS(?=\s|-|$)|(?i:ccs)(?=\s+-))(?P<rest>.*)"
)
_LOOKALIKE = re.compile(r"#(PBS|BSUB|SLURM|\s+CCS|(?i:sbatch))\s+-")
_PROGRAMS = {".py": "python", ".r": "Rscript", ".jl": "julia", ".pl": "perl", ".rb": "ruby"}
_ONLY_SBATCH = {
    "test-only": "Use `ccs offers`",
    "wait": "Remove it, and use `ccs wait`",
    "clusters": "Name the island with `ccs submit --island`",
}


class _Read(bytes):
    """A script whose options have already been merged into the options of its submit."""


class Script:
    def __init__(self, path: StrPath, text: bytes, notice: Notice) -> None:
        """`path` is for messages, and names the job."""
        self._path, self._notice = os.fspath(path), notice
        self._text = plain_script(text, path)
        self._options: dict[str, Any] = {}
        self.slurm: dict[str, str] | None = None
        """The options of the #SBATCH lines. None if the script was not written for Slurm."""
        program = _PROGRAMS.get(os.path.splitext(self._path)[1].lower())
        if program and not self._text.lstrip().startswith(b"#!"):
            raise InvalidInput(
                f"{path} has no #! line, so a shell would read it. "
                f"Add one, or give a command: -- {program} {path}"
            )
        if re.search(rb"#\s*(?i:ccs|sbatch|slurm|pbs|bsub)", self._text):
            self._read_header(os.fsdecode(self._text))

    @classmethod
    def at(cls, path: StrPath, notice: Notice) -> Self:
        return cls(path, read_script(path), notice)

    def job(
        self,
        options: Mapping[str, Any],
        *,
        sbatch: dict[str, str] | None = None,
        names_island: bool = False,
    ) -> dict[str, Any]:
        """Return the keywords of `Client.submit`. `options` or `sbatch` win over the script's."""
        stated = {name: value for name, value in options.items() if value is not None}
        job = dict(overlay(cast(JobOptions, self._options), cast(JobOptions, stated)))
        name = os.path.basename(self._path)[:MAX_NAME_LENGTH]
        if sbatch is None:
            for option in sorted(_ONLY_SBATCH.keys() & (self.slurm or {})):
                if not (option == "clusters" and names_island):
                    raise InvalidInput(
                        f"{self._path} has #SBATCH --{option}, which only sbatch honours. "
                        f"{_ONLY_SBATCH[option]}."
                    )
        if sbatch is not None or self.slurm is not None:
            from ccs.parsing.slurm.directives import batch_job

            job = batch_job(name, self.slurm, job, sbatch, self._notice)
        return job | {"name": job.get("name") or name, "script": _Read(self._text)}

    def _read_header(self, text: str) -> None:
        """The parser of each kind of line is loaded only for a script that has such lines."""
        if re.search(r"^[ \t]*#SBATCH", text, re.MULTILINE):
            self.slurm = {}
        values: dict[str, Any] = {}
        for number, line in self._option_lines(text):
            try:
                _check_line(number, line["rest"])
                if line["slurm"]:
                    from ccs.parsing.slurm import directives

                    self.slurm = directives.with_line(self.slurm or {}, line["rest"])
                else:
                    from ccs.parsing import flags

                    values = flags.with_line(values, line["rest"])
                    self._options = flags.given(values)
            except InvalidInput as error:
                raise InvalidInput(f"{self._path}, line {number}: {error}") from None

    def _option_lines(self, text: str) -> Iterator[tuple[int, re.Match[str]]]:
        """Yield the option lines above the first command. Later ones may be another script's."""
        in_header, told = True, set()
        for number, line in enumerate(text.split("\n"), 1):
            in_header = in_header and line.strip()[:1] in ("", "#")
            mark = _MARK.match(line)
            if mark and not in_header:
                rule = "options count only above the first command"
            elif mark and mark["slurm"] and mark["indent"]:  # As in Slurm.
                rule = "#SBATCH counts only at the start of a line"
            elif mark:
                yield number, mark
                continue
            elif in_header and (other := _LOOKALIKE.match(line.strip())):
                rule = f"ccs reads #CCS and #SBATCH lines, and no #{other[1]} lines"
            else:
                continue
            if rule not in told:
                told.add(rule)
                self._notice(f"{self._path}, line {number} is ignored: {rule}.")


def with_header(job: Mapping[str, Any], notice: Notice) -> Mapping[str, Any]:
    """Merge the options of a job's script into its keywords, unless that was done already."""
    script = job.get("script")
    if script is None or isinstance(script, _Read):
        return job
    read = (
        Script("script", script, notice) if isinstance(script, bytes) else Script.at(script, notice)
    )
    return read.job({**job, "hold": job.get("hold") or None})


def terms_of(job: Mapping[str, Any]) -> Options:
    """Return the keywords of `Client.submit` that an offer depends on."""
    return cast(Options, {name: job[name] for name in job.keys() & Options.__optional_keys__})


def _check_line(number: int, text: str) -> None:
    if "\0" in text:
        raise InvalidInput("It holds a NUL character. Remove it.")
    if len(text) > _MAX_LINE_LENGTH or number > _MAX_LINES:
        raise InvalidInput(
            f"Options must stand in the first {_MAX_LINES:,} lines, "
            f"of at most {_MAX_LINE_LENGTH:,} characters each."
        )
