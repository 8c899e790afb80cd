"""Whatever the what-if options of `ccs simulate` say, it replays or refuses."""

import click
from hypothesis import given, settings

from ccs import InvalidInput
from ccs.cli.simulation.simulate import simulate
from tests.fuzz.mutations import fuzzing, mutants, outcome
from tests.simulator.stories import swf_line

LINES = [
    "--load=1.2 --scale-estimates=2 --warm-up=1m --guaranteed-per-user=4 --processors=8",
    "--fixed=50% --notice=1h --tentative=0.5 --hold=10m --confirmed=0.5 --seed=3",
    "--diffuse=0.5 --stretch=2 --efficiency=0.9 --deadline=0.5 --slack=3 --spare-nodes=1",
    "--restartable=0.5 --min-slice=2m --checkpoint=1s --deploying=0.5 --deploy-time=1m",
    "--fail-every=1m --repair=4h --scheduler=easy,plan --limit=2",
    "--scheduler=slurm --slurm-option=bf_window=60 --slurm-option=PriorityDecayHalfLife=9",
    "--preemptible=0.5 --background=20% --evicted=resume --min-slice=2m --checkpoint=1s",
    "--policy=fairshare --policy-option=half_life=7d --extending=0.5 --shrinking=0.5",
]


def test_a_scenario_is_replayed_or_refused(tmp_path):
    log = tmp_path / "log.swf"
    log.write_text("; MaxProcs: 4\n" + "".join(swf_line(n, 60 * n, 200, n, 300) for n in (1, 2, 3)))

    def replay(line):
        options = [word for word in line.replace("\0", "").split(" ") if word.startswith("--")]
        try:
            simulate.main([str(log), "--workers=1", "--json", *options], standalone_mode=False)
        except click.UsageError as error:
            raise InvalidInput(f"Bad usage: {error.format_message()}") from None

    for line in LINES:
        replay(line)

    @settings(fuzzing, max_examples=fuzzing.max_examples // 2)
    @given(mutants(LINES))
    def check(lines):
        for line in lines:
            outcome(replay, line)

    check()
