"""The commands `ccs admin backup` and `ccs admin restore`."""

from dataclasses import asdict
from pathlib import Path

import click

from ccs.admin import backups
from ccs.cli.common.options import json_option
from ccs.cli.common.output import print_json, print_result, say
from ccs.config.home import Home
from ccs.display import wording
from ccs.model.hosts import fold_hosts
from ccs.model.notation import count, listing

_IDS_SHOWN = 20


@click.command()
@click.argument("target", type=click.Path(path_type=Path), metavar="FILE|DIRECTORY")
@json_option
def backup(target: Path, as_json: bool) -> None:
    """Save the databases, the keys and the config in one file, while the island runs.

    Run it on the head. The file holds the island's keys and every job's environment, so only you
    can read it.

    \b
    Examples:
      ccs admin backup lab.zip
      ccs admin backup /var/backups/ccs
    """
    made = backups.back_up(Home.locate(), target)
    document = asdict(made) | {"file": str(made.file)}
    print_result(document, f"Saved the island {made.island} in {made.file}.", as_json)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Use this config, as for another database. Default: the backup's.",
)
@click.option("--replace", is_flag=True, help="Set aside the island that is here now.")
@click.option("--no-hold", is_flag=True, help="For a move: it has not run since the backup.")
@click.option(
    "--next-id",
    type=click.IntRange(1, 2**53),
    metavar="ID",
    help="If you know it. Default: a million or more beyond the backup's.",
)
@json_option
def restore(
    file: Path,
    config: Path | None,
    replace: bool,
    no_hold: bool,
    next_id: int | None,
    as_json: bool,
) -> None:
    """Bring a backup back, on a head whose island is down.

    Jobs that were waiting at the backup are held. Those that were running go on if they still are,
    and otherwise count as lost. Jobs that were submitted later are unknown, and are ended.
    No token, host or right that was withdrawn since the backup comes back.

    \b
    Examples:
      ccs admin restore lab.zip
      ccs admin restore lab.zip --replace --config postgres.toml --no-hold
    """
    done = backups.bring_back(
        backups.home_for(file), file, config, replace=replace, hold=not no_hold, next_id=next_id
    )
    source, outcome = done.backup, done.outcome
    if as_json:
        config_name = done.config and str(done.config)
        about = {"island": source.island, "made": source.made, "config": config_name}
        return print_json(about | asdict(outcome))
    made = wording.with_local_times(f"{source.made:%Y-%m-%dT%H:%M:%SZ}")
    say(f"Restored the island {source.island} as of {made}. Ids go on from {outcome.next_id}.")
    if done.config:
        differs = ", which differs from the backup's" if done.config_differs else ""
        say(f"  Its config is {done.config}{differs}.")
    if outcome.set_aside:
        say(f"  What was here is kept, with {outcome.set_aside} added to each name.")
    if outcome.running:
        say(f"  {count(len(outcome.running), 'job')} ran then. What no longer runs counts as lost.")
    if outcome.held:
        say(f"  Held, as they may have run since: {listing(outcome.held, _IDS_SHOWN)}.")
        say("  `ccs release ID` lets one run, and `ccs cancel ID` drops it.")
    if outcome.paused_campaigns:
        ids = listing(outcome.paused_campaigns, _IDS_SHOWN)
        say(f"  Paused campaigns: {ids}. `ccs campaign resume ID` lets one go on.")
    if outcome.revoked_tokens:
        tokens = count(outcome.revoked_tokens, "token")
        say(f"  Revoked {tokens}, as the backup cannot tell which are still valid.")
    if hosts := fold_hosts(outcome.unconfirmed_hosts):
        say(f"  Shut out, as they may have been revoked since: {hosts}.")
        say("  `ccs admin readmit HOSTS` lets in those that were not.")
    if outcome.rights_unconfirmed:
        say("  Users can submit again once you have checked the accounts and roles, and run:")
        say("    ccs admin readmit --rights")
    say("Start it: ccs up")
    return None
