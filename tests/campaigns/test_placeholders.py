import os
import subprocess

import pytest

from ccs.client.campaigns.placeholders import Template
from ccs.model.errors import InvalidInput

NASTY = b"""a  b'; touch pwned; '" $(touch pwned) `touch pwned` * \\ {item} \xff\n-x"""


def run(command, directory, **values):
    arguments, variables = Template([word.encode() for word in command]).fill(values)
    environment = dict(os.environb) | variables
    return subprocess.run(arguments, env=environment, cwd=directory, capture_output=True).stdout


@pytest.mark.parametrize(
    "command",
    [
        ["printf", "%s", "<{item}>"],
        ["sh", "-c", "printf %s '<'{item}'>'"],
        ["sh", "-c", 'printf %s "<{item}>"'],
        ["sh", "-c", "printf %s '<{item}>'"],
        ["sh", "-c", """: "it's" \\' # don't\nprintf %s "<$(printf %s {item})>" """],
        ["sh", "-c", 'printf %s "<$1>"', "sh", "{item}"],
        ["env", "A=1", "/bin/bash", "-o", "pipefail", "-ec", "printf '<%s>' {item} | cat"],
        ["bash", "-euco", "pipefail", "printf '<%s>' {item}"],
        ["bash", "-c", "+x", "-O", "extglob", "printf '<%s>' {item}"],
        ["sh", "-c", 'printf %s "<`printf %s {item}`>"'],
        ["sh", "-c", ": <<-'END'\n\tit's\n\tEND\nprintf '<%s>' {item}"],
        ["bash", "-c", ": $((1 << 2)) <<<it\nprintf '<%s>' {item}"],
    ],
)
def test_a_value_reaches_the_command_as_data(command, tmp_path):
    assert run(command, tmp_path, item=NASTY) == b"<" + NASTY + b">"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_arithmetic_takes_only_numbers(shell, tmp_path):
    command = [shell, "-c", 'echo $(({item} * ({item} + 1))) "$(({item} - 1))" {other}']
    assert run(command, tmp_path, item=b"7", other=b"a  b") == b"56 6 a  b\n"
    with pytest.raises(InvalidInput, match="no whole number"):
        run(command, tmp_path, item=b"x[$(touch pwned)]", other=b"")


def test_other_braces_belong_to_the_command(tmp_path):
    command = ["sh", "-c", "item=own; echo {item} | awk '{print $1}'; echo ${item} {{item}} {}"]
    assert run(command, tmp_path, item=b"7") == b"7\nown {item} {}\n"


def test_inputs_become_one_argument_each():
    template = Template([b"cat", b"{inputs}", b"-"])
    assert template.fill({}, [b"a b", b"c"])[0] == [b"cat", b"a b", b"c", b"-"]
