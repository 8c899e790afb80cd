"""Users' text in CSV."""


def inert(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula, even in quotes."""
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text
