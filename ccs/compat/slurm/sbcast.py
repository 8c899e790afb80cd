"""Slurm's `sbcast`, which copies a file to each node of a job."""

import os
import stat
from collections.abc import Sequence

from ccs.client.tasks import Exit, Task
from ccs.compat.slurm.connect import connect
from ccs.compat.slurm.console import notice
from ccs.display.terminal import read_pieces
from ccs.model.errors import InvalidInput
from ccs.parsing.container import NO_IMAGE
from ccs.parsing.slurm.getopt import Grammar
from ccs.parsing.slurm.options import from_environment, option_variables

_GRAMMAR = Grammar(
    "f,force j,jobid= p,preserve",
    quietly="C,compress? F,fanout|treewidth= s,size= t,timeout= v,verbose exclude= send-libs?",
)
_VARIABLES = option_variables("SBCAST", "force preserve send-libs")
# The file appears whole or not at all. Nodes may share the directory, so an equal file is no error.
_RECEIVE = """
to=$1 name=$2 size=$3 mode=$4 time=$5 force=$6
[ -d "$to" ] && to=$to/$name
draft=$(mktemp "${to%/*}/.sbcast.XXXXXX") || exit
trap 'rm -f "$draft"' EXIT
trap 'exit 1' TERM
cat > "$draft" && chmod "$mode" "$draft" || exit
[ "$(wc -c < "$draft")" -eq "$size" ] || { echo "The file has changed or was cut off."; exit 1; }
[ -z "$time" ] || touch -d "@$time" "$draft" || exit
if [ -e "$to" ] && [ -z "$force" ]; then
    cmp -s "$draft" "$to" || { echo "$to: File exists. --force replaces it."; exit 1; }
elif [ -e "$to" ] && [ ! -f "$to" ]; then
    echo "$to is not a regular file. Name another destination."; exit 1
else
    mv -f "$draft" "$to"
fi
"""


def main(words: Sequence[str]) -> int:
    given, operands = _GRAMMAR.read(words)
    given = from_environment(_GRAMMAR, _VARIABLES) | given
    if len(operands) != 2:
        raise InvalidInput("Name a file and its destination, as in `sbcast data /tmp/data`.")
    if given.get("send-libs", "no").lower() not in ("no", "n"):
        raise InvalidInput("--send-libs cannot be honoured. Give each library to sbcast by itself.")
    if not (job := given.get("jobid", "").partition(".")[0] or os.environ.get("CCS_JOB_ID")):
        raise InvalidInput("This is not inside a job. Name a running one with --jobid.")
    source, destination = operands
    if not stat.S_ISREG((facts := os.stat(source)).st_mode):
        raise InvalidInput(f"{source} is not a regular file. Pack a directory with tar first.")
    command = [
        *("/bin/sh", "-c", _RECEIVE, "sbcast", os.path.join(os.getcwd(), destination)),
        *(os.path.basename(source), str(facts.st_size), f"{facts.st_mode & 0o777:o}"),
        str(int(facts.st_mtime)) if "preserve" in given else "",
        "yes" if "force" in given else "",
    ]
    with open(source, "rb") as file, connect(given) as client:
        tasks = [Task(seat.node, stdin=True) for seat in client.tasks.seats(job)]
        said, failed = [b""] * len(tasks), []
        env = {"PATH": os.defpath}
        with client.tasks.launch(job, command, tasks, env=env, chdir="/", image=NO_IMAGE) as step:
            step.write(read_pieces(file.fileno()))
            for event in step:
                if not isinstance(event, Exit):
                    said[event.task] += event.data
                elif event.code:
                    failed.append(event)
    for it in sorted(failed, key=lambda it: it.task):
        why = said[it.task].decode(errors="replace").strip() or it.reason
        notice(f"error: on {tasks[it.task].node}: {why}")
    return int(bool(failed))
