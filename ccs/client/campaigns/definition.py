"""Turns a campaign's description into what the service takes: a definition, and the first tasks."""

import contextlib
import itertools
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ccs.client.campaigns import files
from ccs.client.campaigns.placeholders import Template, names_in, strays, unset_variables
from ccs.client.campaigns.schema import CampaignTable, PilotsTable, StepTable
from ccs.client.campaigns.task_sources import Source, located, split_of
from ccs.config.home import Home
from ccs.config.toml_reader import checked, read_toml
from ccs.config.values import suggestion
from ccs.model.errors import InvalidInput
from ccs.model.notation import format_duration, listing
from ccs.model.terms import Terms
from ccs.model.time import DAY
from ccs.parsing import command
from ccs.parsing.keywords import Options, read_terms, text
from ccs.rpc import convert
from ccs.rpc.v1 import campaign_pb2 as pb
from ccs.rpc.v1.request_pb2 import Command
from ccs.rpc.v1.request_pb2 import Terms as TermsMessage

_HEADERS = {"pilots": "[pilots]", "launchers": "[launchers.slurm]"}
_WORD = re.compile(r"""[^\s'"=;|&<()]+""")
_KEEP_LOGS_SECONDS = 30 * DAY
_OURS = {"input", "inputs", "item", "file", "key"}
_MAX_HASHED_PROGRAM_BYTES = 256 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class CampaignSpec:
    definition: pb.Definition
    tasks: Iterator[pb.TaskSpec]
    """The inputs are read lazily, as this iterator advances."""

    def smallest_pilots(self) -> Iterator[TermsMessage]:
        base = convert.terms_from_proto(self.definition.pilots.terms)
        needs = {(it.nodes or 1, it.cpus, it.memory_mib, it.gpus) for it in self.definition.steps}
        for nodes, cpus, memory_mib, gpus in needs:
            options = Options(nodes=nodes, mem=memory_mib or None, gpus_per_node=gpus or None)
            options.update({"cpus": cpus} if nodes == 1 else {"tasks": nodes * cpus})
            yield convert.terms_to_proto(read_terms(options | {"time": 1}, base)[0])


def read_file(path: Path) -> CampaignSpec:
    try:
        return draw_up({"name": path.stem[:100]} | read_toml(path), path.parent)
    except InvalidInput as error:
        raise InvalidInput(f"{path.name}: {error}") from None


def draw_up(description: Mapping[str, Any], directory: Path, *more: str) -> CampaignSpec:
    """Check a description and build its spec. `more` names values that the caller will add."""
    table = checked(CampaignTable, dict(description), _HEADERS)
    workspace, chdir = _workspace(), directory / os.path.expanduser(table.chdir)
    definition = pb.Definition(
        name=text(table.name or table.steps[0].name),
        stores=[located(store, directory).rstrip(b"/") or b"/" for store in table.out],
        launchers=[
            pb.LauncherChoice(name=name, options={key: str(options[key]) for key in options})
            for name, settings in table.launchers.items()
            for options in settings
        ]
        or [pb.LauncherChoice()],
        pilots=_pilots(table.pilots, chdir, _logs(table.pilots.logs, directory) or workspace),
        force=table.force or not table.resume,
        web=table.web.rstrip("/"),
        mail={True: "", False: None}[table.mail] if isinstance(table.mail, bool) else table.mail,
    )
    sources: dict[int, Source] = {}
    handed_on: list[set[str]] = []
    for place, step in enumerate(table.steps):
        try:
            made = _step(step, table, definition, chdir)
            if not step.after:
                sources[place] = Source(step, directory, workspace)
                values, has_input = sources[place].names | set(more), sources[place].has_input
            else:
                values, has_input = _inherited(made, handed_on), True
            _check_placeholders(made, values, {"input", "inputs"} if has_input else set())
        except UnicodeEncodeError:
            raise InvalidInput(f"Step {step.name} needs a UTF-8 locale: LC_ALL=C.UTF-8") from None
        except InvalidInput as error:
            raise InvalidInput(
                f"Step {step.name}: {error}" if len(table.steps) > 1 else str(error)
            ) from None
        handed_on.append(values | ({"file"} if "outdir" in Template(made.command).names else set()))
        definition.steps.append(made)
    tasks = (_of_step(place, source) for place, source in sources.items())
    return CampaignSpec(definition, itertools.chain.from_iterable(tasks))


def _of_step(place: int, source: Source) -> Iterator[pb.TaskSpec]:
    for task in source.tasks:
        task.step = place
        yield task


def _workspace() -> Path:
    """Return a directory for pilots' logs and piped inputs. The nodes must be able to see it."""
    for home in (Home.locate().path, Path("~/.local/state/ccs").expanduser()):
        with contextlib.suppress(OSError):
            (directory := home / "campaigns").mkdir(0o700, parents=True, exist_ok=True)
            if directory.stat().st_uid == os.geteuid():
                _prune(directory)
                return directory
    return Path(tempfile.mkdtemp(prefix=".ccs-", dir=".")).absolute()


def _logs(name: str | None, directory: Path) -> Path | None:
    if not name:
        return None
    logs = directory / os.path.expanduser(name)
    try:
        logs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInput(f"pilots.logs: {logs} cannot be made: {error.strerror}.") from None
    return logs


def _prune(workspace: Path) -> None:
    for log in workspace.glob("*.log"):
        with contextlib.suppress(OSError):
            if time.time() - log.stat().st_mtime > _KEEP_LOGS_SECONDS:
                log.unlink()


def _pilots(table: PilotsTable, directory: Path, logs: Path) -> pb.PilotSettings:
    options = Options(
        partition=table.partition,
        account=table.account,
        feature=table.feature,
        exclude=table.exclude,
    )
    return pb.PilotSettings(
        command=Command(
            arguments=[os.fsencode(sys.executable)],
            directory=os.fsencode(directory),
            environment=command.environment({}, clean=False, without=[b"CCS_TOKEN"]),
            output=os.fsencode(logs),
            umask=command.umask(),
        ),
        terms=convert.terms_to_proto(read_terms(options, Terms())[0]),
        most=table.max,
        cpus=table.cpus or 0,
        seconds=table.time or 0,
        background=table.background,
        lease_seconds=table.lease,
        check=command.arguments(table.check or []),
        scratch=os.fsencode(table.scratch or ""),
    )


def _step(step: StepTable, table: CampaignTable, so_far: pb.Definition, directory: Path) -> pb.Step:
    earlier = [each.name for each in so_far.steps]
    if step.name in earlier:
        raise InvalidInput("There are two steps of this name.")
    if unknown := [name for name in step.after if name not in earlier]:
        hint = suggestion(unknown[0], earlier) if earlier else "Write that step first."
        raise InvalidInput(f"No step above it is called {unknown[0]!r}. {hint}")
    if step.time and table.pilots.time and step.time >= table.pilots.time:
        raise InvalidInput(
            f"A task of {format_duration(step.time)} is too long for a pilot of "
            f"{format_duration(table.pilots.time)}. Give pilots more time, or split finer."
        )
    if not step.nodes and step.cpus > (table.pilots.cpus or step.cpus):
        raise InvalidInput(f"A task of {step.cpus} CPUs does not fit a pilot. Give pilots more.")
    joins = "item" if len(step.after) > 1 else None
    return pb.Step(
        name=step.name,
        command=command.arguments(step.command),
        after=sorted({earlier.index(name) for name in step.after}),
        split=split_of(step),
        gather_by=step.by or ("" if step.gather else joins),
        cpus=step.cpus,
        memory_mib=step.mem or 0,
        gpus=step.gpus,
        nodes=step.nodes or 0,
        seconds=step.time or 0,
        retries=table.retries if step.retries is None else step.retries,
        fetch=[
            pb.Fetch(name=name, url=it.url, sha256=it.sha256) for name, it in step.fetch.items()
        ],
        programs=_programs(step, directory),
        folder=step.name if len(table.steps) > 1 else "",
        suffix=step.suffix,
    )


def _programs(step: StepTable, directory: Path) -> list[pb.File]:
    """List the program and each argument that names a file, as in `fit.py --model=big.bin`."""
    program = "/" not in step.command[0] and shutil.which(step.command[0])
    words = [program or "", *step.command]
    for argument in step.command:  # It may be a shell script; skip its redirection targets.
        words += _WORD.findall(re.sub(r">+\s*\S+", "", argument))
    found = []
    for path in dict.fromkeys(os.fsencode(directory / os.path.expanduser(word)) for word in words):
        with contextlib.suppress(OSError):
            if os.path.isfile(path) and (stat := os.stat(path)).st_size > _MAX_HASHED_PROGRAM_BYTES:
                found.append(pb.File(url=path, size=stat.st_size, modified_ns=stat.st_mtime_ns))
            elif os.path.isfile(path):
                found.append(files.describe(path))
                found[-1].ClearField("modified_ns")
    return found


def _inherited(step: pb.Step, handed_on: list[set[str]]) -> set[str]:
    """The names of the values that the tasks of a later step can count on."""
    shared = set.intersection(*(handed_on[place] for place in step.after))
    if not step.HasField("gather_by"):
        return shared
    if step.gather_by and step.gather_by not in shared:
        raise InvalidInput(
            f"It cannot gather by {step.gather_by!r}. " + suggestion(step.gather_by, sorted(shared))
        )
    if step.gather_by == "item":
        return shared - {"file"} | {"key"}
    return {"key", step.gather_by} if step.gather_by else set()


def _check_placeholders(step: pb.Step, values: set[str], inputs: set[str]) -> None:
    """Refuse unknown placeholders, and record the step's literal ones."""
    template = Template(step.command)
    paths = inputs | {"outdir", *(fetch.name for fetch in step.fetch)}
    known = values | paths | {"task"}
    if twice := values & (paths | {"inputs"}) & template.names:
        raise InvalidInput(
            f"{{{min(twice)}}} is a column, and also a placeholder of ccs. Rename the column."
        )
    fetched = names_in("".join(fetch.url + fetch.sha256 for fetch in step.fetch).encode())
    unknown, step.literals[:] = strays(step.command, known)
    for name in sorted({*unknown, *(template.names & _OURS | fetched) - known}):
        there = listing((f"{{{each}}}" for each in sorted(known)), 20)
        literal = f" For the text {{{name}}} itself, write {{{{{name}}}}}." * (name not in fetched)
        raise InvalidInput(f"These tasks have no {{{name}}}. They have {there}.{literal}")
    for name in unset_variables(step.command, known):
        raise InvalidInput(
            f"${{{name}}} is a variable that nothing sets. For the placeholder, write {{{name}}}. "
            f"For a variable that is set elsewhere, write ${name}."
        )
    template.fill(dict.fromkeys(known, b"0"))  # Refuse now what would fail with any values.
    if any("inputs" in names_in(word) and word != b"{inputs}" for word in step.command):
        raise InvalidInput(
            "{inputs} must be an argument by itself. For a shell, write: "
            '["sh", "-c", \'cat "$@"\', "sh", "{inputs}"]'
        )
