"""The columns by which queries find requests. Each is derived from a request's terms."""

import hashlib
import string

from ccs.model.terms import Terms

_FOLDED = str.maketrans(f"{string.ascii_uppercase}\0", f"{string.ascii_lowercase}\ufffd")


def search_columns(terms: Terms) -> dict[str, object]:
    size_or_time_varies = terms.range or terms.longest or terms.extend or terms.restartable
    is_cheaper = terms.inside or terms.background or terms.demand.gpu_fraction
    return {
        "account": terms.account,
        "has_plain_cost": not (size_or_time_varies or is_cheaper),
        "folded_name": fold_name(terms.name),
        "label_set": label_set_digest(terms.labels) if terms.labels else None,
    }


def fold_name(name: str) -> str:
    """Only A to Z are lowered, as the API promises. SQL's text functions would stop at a NUL."""
    return name.translate(_FOLDED)


def label_digest(key: str, value: str) -> str:
    """A label itself may be longer than an entry of PostgreSQL's indexes."""
    return _digest(f"{len(key)}:{key}{value}")


def label_set_digest(labels: frozenset[tuple[str, str]]) -> str:
    return _digest("".join(sorted(label_digest(*label) for label in labels)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
