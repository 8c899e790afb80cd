"""The value of head.database."""

import re
from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator

from ccs.model.errors import InvalidInput


def _url(text: str) -> str:
    """A URL without a password can be copied to a standby, logged and listed."""
    if not text.startswith(("postgresql://", "postgres://")) or not text.isprintable():
        raise InvalidInput('Write a URL such as "postgresql://ccs@db.example.org/ccs".')
    if re.search(r"://[^@]*:.*@|[?&](ssl)?password=", unquote(text)):
        raise InvalidInput(
            "A password does not belong in the config. Write the line *:*:*:*:PASSWORD into a "
            "file of mode 600, and end the URL with ?passfile=/path/of/that/file."
        )
    return text


DatabaseUrl = Annotated[str, AfterValidator(_url)]
