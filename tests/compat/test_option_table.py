"""The table of Slurm's options is whole, and says the truth."""

import ast
import gzip
import re
from pathlib import Path

import pytest

import ccs
from ccs import InvalidInput
from ccs.parsing.slurm import options
from ccs.parsing.slurm.option_table import OPTIONS, OTHER_VARIABLES, Fate
from tests.needs import need

GRAMMARS = {"sbatch": options.SBATCH, "salloc": options.SALLOC, "srun": options.SRUN}
VARIABLES = {
    "sbatch": options.SBATCH_VARIABLES,
    "salloc": options.SALLOC_VARIABLES,
    "srun": options.SRUN_VARIABLES | options.STEP_VARIABLES,
}


def entries_in_the_manual(command, section):
    page = Path(f"/usr/share/man/man1/{command}.1.gz")
    need(page.exists(), "the manual of Debian's slurm-client")
    text = re.sub(r"\\f[BIRP]|\\(?=-)", "", gzip.decompress(page.read_bytes()).decode())
    return re.findall(r"^\.TP.*\n(.*)", text.split(f'.SH "{section}"')[1].split(".SH")[0], re.M)


@pytest.mark.parametrize("command", GRAMMARS)
def test_it_has_each_option_and_variable_of_slurms_manual(command):
    heads = " ".join(it for it in entries_in_the_manual(command, "OPTIONS") if it.startswith("-"))
    named = set(re.findall(r"(?<!\S)--([\w-]+)", heads))
    assert len(named) > 70
    assert [name for name in named if GRAMMARS[command].takes(name) is None] == []
    heads = " ".join(entries_in_the_manual(command, "INPUT ENVIRONMENT VARIABLES"))
    variables = set(re.findall(r"\b(?:S[A-Z]+|PMI)_[A-Z0-9_]+", heads))
    assert len(variables) > 40
    assert variables - VARIABLES[command].keys() - OTHER_VARIABLES.keys() == set()


def names_that_code_reads():
    """Collect the strings that are looked up in, or compared with, the options that were given."""
    root, names = Path(ccs.__file__).parent, set()
    readers = ["binding", "pyxis", "request", "resources"]
    files = [root / f"parsing/slurm/{name}.py" for name in readers]
    for pattern in ["allocation", "connect", "mpi", "salloc", "sbatch", "srun*", "step_*"]:
        files += root.glob(f"compat/slurm/{pattern}.py")
    for file in files:
        for function in ast.walk(ast.parse(file.read_text())):
            # A module's own lists, such as that of the variables to echo, carry nothing out.
            if isinstance(function, ast.FunctionDef) and function.name != "job_variables":
                names |= {it.value for it in ast.walk(function) if isinstance(it, ast.Constant)}
    return names


def test_something_reads_each_option_that_is_carried_out():
    read = names_that_code_reads() | {"requeue"}  # That is the default, and only undoes no-requeue.
    assert [it.name for it in OPTIONS if it.fate is Fate.CARRIED_OUT and it.name not in read] == []


def test_no_command_has_an_option_twice():
    pairs = [(command, it.name) for it in OPTIONS for command in it.commands]
    assert len(pairs) == len(set(pairs))


@pytest.mark.parametrize("fate", Fate)
def test_each_option_meets_its_fate(fate):
    for option in (it for it in OPTIONS if it.fate is fate):
        notices, refusal = [], ""
        try:
            options.vet({option.name: "7"}, notices.append, option.commands[0])
        except InvalidInput as error:
            refusal = str(error)
        assert (option.name in refusal) == (fate is Fate.REFUSED)
        assert (option.name in "".join(notices)) == (fate is Fate.NOTICED)
