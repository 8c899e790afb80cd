"""What runs a script."""

import sys

BASH_ONLY = "if [[ ab == a* ]]; then echo right; else echo wrong; fi\n"


def test_a_script_without_a_first_line_is_run_by_bash(rig):
    assert rig.run(BASH_ONLY)[1] == b"right\n"


def test_a_first_line_counts_after_blank_ones(rig):
    assert rig.run(f"\n  #!{sys.executable}\nprint(6 * 7)\n")[1] == b"42\n"
