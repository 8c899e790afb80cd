"""`sshare`, which clients ask for a user's accounts when `sacctmgr` names none."""

from collections.abc import Sequence

from ccs.compat.slurm.sacctmgr import list_members
from ccs.parsing.slurm.getopt import Grammar

_GRAMMAR = Grammar(
    "A,account|accounts= n,noheader o,format= p,parsable P,parsable2 U,Users u,user|users= h,help",
    quietly="a,all",
)


def main(words: Sequence[str]) -> int:
    return list_members({"format": "Account,User"} | _GRAMMAR.read(words)[0])
