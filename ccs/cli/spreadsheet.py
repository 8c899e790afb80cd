"""Values as the cells of a CSV file."""

from datetime import datetime

from ccs.cli.output import plain


def cell(value: object) -> object:
    match value:
        case str():
            return _inert(value)
        case datetime():
            return plain(value)
        case float():
            return round(value, 6)
    return value


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula, even in quotes."""
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text
