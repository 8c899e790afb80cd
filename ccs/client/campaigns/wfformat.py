"""Reads the record of a workflow's run, in WfCommons' WfFormat 1.2 to 1.5."""

import contextlib
import graphlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ccs.client.campaigns import limits
from ccs.client.campaigns.definition import CampaignSpec, draw_up
from ccs.config.text import read_text
from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_DURATION
from ccs.model.notation import quoted
from ccs.rpc.v1.campaign_pb2 import TaskSpec

_MAX_MIB = 512
_GIVE = "Give a file in WfFormat 1.2 to 1.5."


@dataclass(frozen=True, slots=True)
class Workflow:
    name: str
    steps: list[str]
    tasks: list[TaskSpec]
    """Parents come first. The values are `item`, which is the task's id, and `seconds`."""


def replaying(
    path: Path,
    scale: float,
    command: Sequence[str],
    description: Mapping[str, Any],
    directory: Path,
) -> CampaignSpec:
    """Build the spec of a replay. It cannot resume, since parents are not among a task's inputs."""
    if description.get("resume"):
        raise InvalidInput("A replay runs all its tasks, so it cannot resume an earlier one.")
    workflow = read_workflow(path, scale)
    steps = [{"name": name, "command": list(command)} for name in workflow.steps]
    whole = {"name": workflow.name, **description, "steps": steps}
    return replace(draw_up(whole, directory, "seconds"), tasks=iter(workflow.tasks))


def read_workflow(path: Path, scale: float) -> Workflow:
    if not 0 <= scale < math.inf:
        raise InvalidInput("The scale must be 0 or more.")
    try:
        document = json.loads(read_text(path, _MAX_MIB))
        return _workflow(str(document.get("name") or path.stem), document["workflow"], scale)
    except InvalidInput as error:
        fault = str(error)
    except graphlib.CycleError as error:
        fault = f"The task {quoted(error.args[1][0])} depends on itself."
    except json.JSONDecodeError as error:
        fault = f"It is not JSON, at line {error.lineno}: {error.msg}."
    except KeyError as error:
        fault = f"The key {error} is missing. {_GIVE}"
    except (AttributeError, TypeError, ValueError, OverflowError, RecursionError):
        fault = f"A value is of the wrong kind. {_GIVE}"
    raise InvalidInput(f"{path}: {fault}")


def _workflow(name: str, workflow: dict[str, Any], scale: float) -> Workflow:
    tasks = _tasks(workflow)
    parents = {id: set(task.get("parents", ())) for id, task in tasks.items()}
    for id, task in tasks.items():
        if unknown := {*parents[id], *task.get("children", ())} - tasks.keys():
            raise InvalidInput(f"{quoted(id)} names {quoted(min(unknown))}, which is no task.")
        for child in task.get("children", ()):
            parents[child].add(id)
    graph = graphlib.TopologicalSorter({id: sorted(each) for id, each in parents.items()})
    numbers = {id: number for number, id in enumerate(graph.static_order(), 1)}
    steps: dict[str, int] = {}
    specs = []
    for id, number in numbers.items():
        task = tasks[id]
        category = task.get("category") or re.sub(r"[_-]?(ID)?\d+$", "", task["name"][-200:])
        kind = _safe(category)[-100:]
        if kind not in steps and len(steps) >= limits.MAX_STEPS - 1:
            kind = "others"
        seconds = _run_time(id, task)
        specs.append(
            TaskSpec(
                step=steps.setdefault(kind.lstrip(".-") or "tasks", len(steps)),
                name=f"{number:07}-{_safe(id)[-150:]}".encode(),
                values={"item": id.encode(), "seconds": b"%.3f" % (seconds * scale)},
                parents=sorted(numbers[parent] for parent in parents[id]),
            )
        )
    return Workflow(name[:100], list(steps), specs)


def _run_time(id: str, task: dict[str, Any]) -> float:
    value = task.get("runtimeInSeconds", task.get("runtime", 0))
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if 0 <= float(value) <= MAX_DURATION:
            return float(value)
    raise InvalidInput(f"{quoted(id)} has a run time of {quoted(str(value))}. Write its seconds.")


def _tasks(workflow: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Key the tasks as their parents and children refer to them: by id in 1.5, else by name."""
    if "specification" in workflow:
        runs = {run["id"]: run for run in workflow.get("execution", {}).get("tasks", ())}
        listed = [runs.get(task["id"], {}) | task for task in workflow["specification"]["tasks"]]
        key = "id"
    else:
        listed, key = workflow["jobs"] if "jobs" in workflow else workflow["tasks"], "name"
    tasks = {task[key]: task for task in listed}
    if not tasks or len(tasks) < len(listed):
        raise InvalidInput(f"Two tasks share their {key}." if tasks else "It has no tasks.")
    return tasks


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
