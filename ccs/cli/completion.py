"""The command `ccs completion`."""

import os

import click
from click.shell_completion import get_completion_class

from ccs.model.errors import InvalidInput


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]), required=False)
@click.pass_context
def completion(context: click.Context, shell: str | None) -> None:
    """Print the script that completes commands, options and ids. Default: your login shell.

    \b
    Examples:
      ccs completion bash >> ~/.bashrc
      ccs completion zsh >> ~/.zshrc
      ccs completion fish > ~/.config/fish/completions/ccs.fish
    """
    completer = get_completion_class(shell or os.path.basename(os.environ.get("SHELL", "")))
    if completer is None:
        raise InvalidInput("Name your shell: ccs completion bash, zsh or fish.")
    click.echo(completer(context.find_root().command, {}, "ccs", "_CCS_COMPLETE").source())
