"""Asks before a change that costs something.

The question names the losses, and comes with a token for each. A token is a digest of the loss,
the path and the form's values. The browser sends the form again with those tokens, and the handler
works out the losses anew. If it finds one that has no token, the user is asked again.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence

from starlette.requests import Request
from starlette.responses import Response

from ccs.client.results import Loss
from ccs.display import wording
from ccs.web.pages import fields, html

_FIELD = "confirmed"


class Unconfirmed(Exception):
    def __init__(self, question: Response) -> None:
        self.question = question


async def confirm(request: Request, question: str, button: str, losses: Sequence[Loss]) -> None:
    """Return only if the user has agreed to all these losses, for the form as it is now."""
    confirm_texts(request.url.path, await fields(request), question, button, texts_of(losses))


def texts_of(losses: Sequence[Loss]) -> dict[str, str]:
    return {f"{loss.record.id} {loss.what}": wording.loss(loss) for loss in losses}


def confirm_texts(
    path: str, form: Mapping[str, object], question: str, button: str, losses: Mapping[str, str]
) -> None:
    """Like `confirm`. `losses` maps a stable name for each loss to its text."""
    values = sorted((name, str(value)) for name, value in form.items() if name != _FIELD)
    change = json.dumps([path, values])
    tokens = [hashlib.sha256(f"{change}{name}".encode()).hexdigest()[:16] for name in losses]
    if not set(tokens) <= set(str(form.get(_FIELD, "")).split()):
        shown = {"question": question, "button": button, "losses": losses.values()}
        raise Unconfirmed(
            html("confirm.html", 409, tokens=tokens, has_changed=_FIELD in form, **shown)
        )
