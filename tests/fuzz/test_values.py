"""Whatever is typed gives a value or a refusal, and what ccs prints of a value reads back."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccs import InvalidInput
from ccs.cli.campaigns import campaign
from ccs.cli.common.past_times import parse_past
from ccs.cli.jobs import coallocate
from ccs.client.campaigns.placeholders import Template
from ccs.compat.slurm import column_format, scontrol
from ccs.compat.slurm.job_filters import parse_states
from ccs.compat.slurm.step_output import file_name
from ccs.config.cluster_config import checked_address
from ccs.model.hosts import expand_hosts, fold_hosts, fold_in_order
from ccs.model.notation import format_duration, format_size, parse_duration, parse_size
from ccs.model.output import output_path
from ccs.model.terms import Terms
from ccs.model.time import stamp
from ccs.parsing import notation
from ccs.parsing.keywords import read_terms
from ccs.parsing.script import Script
from ccs.parsing.slurm import notation as slurm
from ccs.parsing.slurm import resources
from ccs.parsing.times import parse_time, parse_zone
from ccs.rpc.invitation import Invitation
from ccs.sessions import gateway, registration
from ccs.sessions.forms import parse_form
from tests.fuzz.mutations import fuzzing, mutants, outcome

NOW = datetime(2027, 3, 27, 12, tzinfo=UTC)
FIELDS = [column_format.fixed("i jobid", "JOBID", "7"), column_format.fixed("j name", "NAME", "x")]
TIMES = "2027-03-01T14:00:00.5+01:00;2027-03-28 02:30;tomorrow 9am;fri at 8:30;+20m;in 2 days;noon"


@pytest.fixture(autouse=True, scope="module")
def own_cache(tmp_path_factory):
    """Slurm's commands are put there for a script with #SBATCH lines."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


def encoded(text):
    return text.encode(errors="surrogateescape")


def as_ccs_script(text):
    return Script("job.sh", encoded(text), len).job({})


def as_slurm_script(text):
    return Script("job.sh", encoded(text), len).job({}, sbatch={})


def as_new_limit(text):
    return scontrol._new_limit(SimpleNamespace(time_limit=timedelta(hours=1)), text)


def as_terms(text):
    return read_terms(dict(zip(SHAPE, text.split(" "), strict=False)), Terms())


SHAPE = (
    "time",
    "nodes",
    "gpus",
    "mem",
    "licence",
    "resource",
    "signal",
    "not_before",
    "exclude",
    "priority",
)

# The parser, its samples, and how a value is printed.
PARSERS = {
    "duration": (parse_duration, "45s;1h30m;1.5 hours;1:30:00;2-00:00:00", format_duration),
    "size": (parse_size, "512M;8GiB;1.5 t", None),
    "time": (
        lambda text: parse_time(text, NOW, ZoneInfo("Europe/Berlin")).replace(microsecond=0),
        TIMES,
        lambda moment: moment.isoformat(),
    ),
    "past": (
        lambda text: stamp(int(parse_past(text, NOW).timestamp())),
        f"7d;2027-03;{TIMES}",
        None,
    ),
    "zone": (parse_zone, "Europe/Berlin;UTC", str),
    "hosts": (expand_hosts, "n[09-12,3],head;r[1-2]x[1-3]b a7", fold_in_order),
    "address": (checked_address, "head.example.org;10.0.0.1;fe80::1%eth0", str),
    "id": (notation.parse_id, "7;7_42", None),
    "count": (notation.parse_count, "7;-3", str),
    "width": (notation.parse_width, "4;2-8:2;2..max:pow2", None),
    "durations": (notation.parse_durations, "1h..8h;90m", None),
    "fraction": (notation.parse_fraction, "0.9;90%", None),
    "counts": (lambda text: notation.parse_counts(text, "licence"), "matlab:2,ansys", None),
    "warning": (notation.parse_warning, "USR2@5m;10;@30s", None),
    "period": (notation.parse_period, "day;2w", "{}d".format),
    "array": (
        lambda text: sorted(notation.parse_array(text).indices),
        "1-100%10;0,5,9;0-99:10",
        slurm.format_indices,
    ),
    "terms": (as_terms, "1h..2h 2-8 a100:2 8G a:2 b:9 USR1@5m +1h n[1-2] 3", None),
    "invitation": (Invitation.parse, f"a,::1/7410/{'a1' * 16}/host.1800000000.{'0f' * 16}", str),
    "--output": (lambda text: output_path(b"/", encoded(text), 7, 6, 1), "%4j-%A_%a.%N%%", None),
    "tasks": (campaign._numbers, "5,20-30", lambda numbers: ",".join(map(str, numbers))),
    "part": (lambda text: coallocate._part(text, []), "east --nodes 2 --mem=1G -- ./a 'b c'", None),
    "registration": (registration.split, registration.Registration(*"abcd", 1).line(), None),
    "#CCS": (
        as_ccs_script,
        "#!/bin/sh\n#CCS -t 5m --name 'a b' --gpus=a100:2 # why\n#CCS --on n[1-2] --at 14:00\nid",
        None,
    ),
    "#SBATCH": (
        as_slurm_script,
        '#SBATCH -N1-2 -n4 -t 1-2:30 -J "a b" --mem=4G -C a&(b|c) # why\n#SBATCH -a 1-9:2%2;'
        "#SBATCH -N2 --gres=gpu:a100:2 --cpus-per-gpu=2 --mem-per-gpu=1G -w n[1-2] -L a*2;"
        "#SBATCH -d afterok:1:2_3 --signal=B:USR1@60 --export=A,B='c,d' --mail-type=END",
        None,
    ),
    "Slurm's duration": (
        slurm.parse_duration,
        "30;10:00;1-02:30:00;UNLIMITED",
        lambda seconds: slurm.format_duration(timedelta(seconds=seconds)),
    ),
    "Slurm's size": (slurm.parse_size, "4000;500M;4GB", None),
    "Slurm's time": (
        lambda text: slurm.parse_instant(text, now=NOW),
        "now+1hour;03/01/27-9:30;0301;teatime tomorrow;2027-03-01T14:00;uts1800000000;4pm",
        None,
    ),
    "Slurm's nodes": (resources.node_range, "2;1-4", lambda pair: "{}-{}".format(*pair)),
    "Slurm's states": (parse_states, "PD,running;all", None),
    "TimeLimit=": (as_new_limit, "30;+1:00:00;-10", None),
    "squeue -o": (lambda text: column_format.by_letter(text, FIELDS), "%.18i|%#j;%all", None),
    "squeue -O": (lambda text: column_format.by_name(text, FIELDS), "JobID:.18|,Name", None),
    "srun -o": (lambda text: file_name(text, {"SLURM_JOB_ID": "7"}), "%x-%4j.%t%%", None),
    "placeholders": (
        lambda text: Template([b"sh", b"-c", encoded(text)]).fill({"item": b"1"}),
        "echo \"$(cat '{item}')\" {{item}} $(({item} + 1)) <<E # {item}\nx\nE\n{item}",
        None,
    ),
    "form": (
        lambda text: parse_form("form", text),
        '<label for="a">A</label><select id=a name=a><option value="1" selected>x</select>'
        "<!-- c --><input type=checkbox name=b checked><textarea name=c>&amp</textarea>",
        None,
    ),
}


@pytest.mark.parametrize("name", PARSERS)
def test_a_parser_gives_a_value_or_a_refusal(name):
    parse, samples, show = PARSERS[name]
    for sample in samples.split(";"):
        if sample not in ("2027-03-28 02:30",):  # The clocks skip it.
            parse(sample)

    @fuzzing
    @given(mutants(samples.split(";")))
    def check(texts):
        for text in texts:
            if (value := outcome(parse, text)) and show:
                assert parse(show(value)) == value, text

    check()


@fuzzing
@given(st.integers(1, 2**40))
def test_every_size_that_is_shown_can_be_asked_for(mib):
    assert 0.9 * mib <= parse_size(format_size(mib)) <= mib
    assert slurm.parse_size(slurm.format_size(mib)) == mib


@fuzzing
@given(st.lists(st.from_regex(r"[ab]?[09]{0,20}[x1]", fullmatch=True), min_size=1))
def test_any_names_fold_and_expand_to_the_same(names):
    assert expand_hosts(fold_in_order(names)) == names
    assert sorted(expand_hosts(fold_hosts(names))) == sorted(set(names))


@pytest.mark.parametrize(
    ("parse", "text", "way_out"),
    [
        (notation.parse_array, "1 2", "Write 1-100"),
        (notation.parse_signal, "0000000019999", "Write USR1"),
        (parse_time, "2027-03-01T14.30Z", "Write 14:00"),
        (parse_time, "9999-12-31T23:59:59-14:00", "from 1970 to 9000"),
        (expand_hosts, "n" + "[1-199999]" * 250, "at most 200,000"),
        (parse_duration, "x" * 10**6, r"^'x{77}\.\.\.' is not"),
        (as_new_limit, "-60", "no time"),
        (as_slurm_script, "#SBATCH -V", "line 1: .* Remove the option"),
        (as_slurm_script, "#!/bin/sh\n#SBATCH -F a\0b", "line 2: It holds a NUL"),
        (as_slurm_script, "#SBATCH -H\n" * 2001, "first 2,000 lines"),
        (as_ccs_script, "#CCS --name " + "x" * 10**6, "65,536 characters"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str) else "",
)
def test_what_could_be_misread_or_take_minutes_is_refused(parse, text, way_out):
    with pytest.raises(InvalidInput, match=way_out):
        parse(text)


@fuzzing
@given(mutants(["GET /a?b HTTP/1.1\r\nHost: a.localhost:1\r\nCookie: a=b; c=d\r\n\r\n"]))
def test_no_line_of_a_request_reaches_a_session_as_two(texts):
    async def lines_of(text):
        reader = asyncio.StreamReader()
        reader.feed_data(encoded(text))
        reader.feed_eof()
        request = await gateway._read_head(reader)
        return [request.target, *map(b":".join, request.headers)]

    for text in texts:
        with contextlib.suppress(gateway._Reply, EOFError):
            assert set(b"".join(asyncio.run(lines_of(text)))).isdisjoint(b"\r\n")


def test_a_line_of_an_apps_output_that_only_begins_like_a_registration_is_none():
    assert registration.split(registration.MARK + "[" * 10**5) == (None, "")


def test_a_long_list_of_single_hosts_is_read_in_one_pass():
    assert len(expand_hosts("node," * 100_000)) == 100_000


def test_a_quoted_hash_is_no_comment_and_a_quote_in_a_comment_is_none():
    job = as_ccs_script("#CCS --name '#1' --account a#b #don't")
    assert (job["name"], job["account"]) == ("#1", "a#b")
