"""Slurm's words for a refused job, by which clients tell one cause from another.

The island's errors carry no code for their cause, so this reads their text.
"""

import re

from ccs.model.errors import CcsError, NotFound

_FAILED = {
    "sbatch": "Batch job submission failed",
    "srun": "Unable to allocate resources",
    "salloc": "Job submit/allocate failed",
}
_DEPENDENCY = "Job dependency problem"
_CAUSES = {
    r"\S+ is no member of an account|Work here needs an account|Partition \S+ is only for": (
        "Invalid account or account/partition combination specified"
    ),
    r"The island has no partition": "Invalid partition name specified",
    r"The island has no class of service|The class \S+ is": "Invalid qos specification",
    r"The island has no licence": "Invalid license specification",
    r"The island has no resource": "Invalid generic resource (gres) specification",
    r"No (suitable )?node of .* has the feature": "Invalid feature specification",
    r"No (suitable )?node of|(Partition \S+|The island) has [\d,]+ ": (
        "Requested node configuration is not available"
    ),
    r"There is no node": "Invalid node name specified",
    r"Reservation \d+ is not for": "Access denied to requested reservation",
    r"No reservation is named|Request \d+ (has ended, so nothing|is .* --in takes)": (
        "Requested reservation is invalid"
    ),
    r"There is no request \d+ older|\d+ did not complete": _DEPENDENCY,
    r".* allows --time": "Requested time limit is invalid (missing or exceeds some limit)",
    r".* has the limit \w+ =|A user may have|This can take .* the account": (
        "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
    ),
}


def in_slurms_words(command: str, error: CcsError | OSError) -> str:
    """Return the error's text, after Slurm's words for it if there are any."""
    if command == "sbatch" and isinstance(error, NotFound):
        return f"{_FAILED[command]}: {_DEPENDENCY}: {error}"
    if command in _FAILED:
        for pattern, words in _CAUSES.items():
            if re.match(pattern, str(error)):
                return f"{_FAILED[command]}: {words}: {error}"
    return f"Invalid job id specified: {error}" if isinstance(error, NotFound) else str(error)
