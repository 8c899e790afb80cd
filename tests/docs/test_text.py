"""What can be checked of every page without running it."""

import inspect
import re
import tomllib
from dataclasses import fields
from urllib.parse import urlsplit

import pytest

import ccs
from ccs.cli.common.request_command import OPTIONS
from ccs.client.campaigns.schema import CampaignTable
from ccs.config.client import read_entries
from ccs.config.schema import IslandTable
from ccs.config.toml_reader import checked
from tests.docs.mentions import all_commands, calls_in, mistake
from tests.docs.pages import PAGES, ROOT, page
from tests.docs.reader import steps_of

each_page = pytest.mark.parametrize("it", PAGES, ids=repr)


def mistakes(lines, *, is_whole):
    found = ((line, mistake(w, is_whole=is_whole)) for line in lines for w in calls_in(line))
    return [f"{line}: {text}" for line, text in found if text]


@each_page
def test_links_lead_somewhere(it):
    def is_broken(link):
        url = urlsplit(link)
        target = (it.path.parent / url.path).resolve() if url.path else it.path
        if url.scheme or not target.exists():
            return not url.scheme
        return url.fragment and url.fragment not in page(target).anchors()

    assert list(filter(is_broken, it.links())) == []


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in page("README.md").links()}
    assert set(map(repr, PAGES)) - listed == {"README.md"}


@each_page
def test_the_parser_takes_each_command(it):
    blocks = [block for block in it.blocks() if block.language in ("sh", "console")]
    steps = [step for block in blocks if not block.file_name for step in steps_of(block)]
    lines = [line for step in steps for line in step.command.splitlines()]
    assert mistakes(lines, is_whole=True) + mistakes(it.spans(), is_whole=False) == []


def test_the_parser_takes_each_example_of_the_help():
    helps = (inspect.cleandoc(command.help or "") for _, command in all_commands())
    lines = [line for help in helps for line in re.findall(r"^  (ccs .*?)(?:  |$)", help, re.M)]
    assert len(lines) > 100
    assert mistakes(lines, is_whole=True) == []


def test_messages_name_commands_that_exist():
    files = [*ROOT.glob("ccs/**/*.py"), *ROOT.glob("ccs/**/*.html"), *ROOT.glob("config/*.toml")]
    spans = {span for file in files for span in re.findall(r"`(ccs [^`\n]*)`", file.read_text())}
    assert len(spans) > 50
    assert mistakes(spans, is_whole=False) == []


@pytest.mark.parametrize(
    "line", ["ccs admin down n1", "x=1 ccs submit --time 90 -- true", "a | ccs ls --bad ID"]
)
def test_a_wrong_command_would_be_found(line):
    assert len(mistakes([line], is_whole=True)) == 1


@each_page
def test_the_readers_take_each_toml_example(it, tmp_path):
    for block in it.blocks():
        if block.language != "toml":
            continue
        document = tomllib.loads(block.text)
        if "islands" in document:
            (file := tmp_path / "client.toml").write_text(block.text)
            assert read_entries(file)[0].keys() == document["islands"].keys()
        else:  # Most are a part of a file, so they may name what they do not define.
            checked(CampaignTable if "steps" in document else IslandTable, document)


def test_the_reference_has_every_command_option_and_key():
    spans = [*page("docs/cli.md").spans(), *page("docs/options.md").spans()]
    words = set(re.findall(r"[\w-]+", " ".join(spans)))
    commands = {path.split()[-1] for path, _ in all_commands() if path.count(" ") == 1}
    options = {max(option.opts, key=len) for option in OPTIONS.values()}
    assert (commands | options | {field.name for field in fields(ccs.Record)}) - words == set()
