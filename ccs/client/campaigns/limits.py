"""The bounds on a campaign. docs/campaigns.md states them for users."""

from typing import Final

MAX_TASKS: Final = 9_999_999
MAX_STEPS: Final = 200
MAX_LAUNCHERS: Final = 16
MAX_RETRIES: Final = 1_000
MAX_PILOTS: Final = 10_000
MAX_WIDTH: Final = 65_536
"""The most CPUs, GPUs or nodes of a task, and the most CPUs of a pilot."""
MAX_PRIORITY: Final = 1_000_000
MAX_SPEC_BYTES: Final = 64 * 1024
"""The largest size of a task's name and values."""
MAX_OUTPUTS: Final = 1_000
"""The most files in one task's {outdir}."""
MAX_PIECES: Final = 9_999
"""The most pieces of one task's results, for all later steps together."""
MAX_GATHERED: Final = 1_000_000
WEB_ADDRESS: Final = r"^(https?://[!-~]{1,200})?$"
