"""Good input, slightly damaged: random text would hardly ever get past a parser's first check."""

import os
import re
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from ccs import InvalidInput

_LONGER = int(os.environ.get("CCS_MUTANTS", 0))
fuzzing = settings(
    max_examples=20,
    derandomize=not _LONGER,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
if _LONGER:
    fuzzing = settings(fuzzing, max_examples=_LONGER // 10)

_TOKEN = re.compile(r"[0-9]+|[A-Za-z_]+|.", re.DOTALL)
_ODD = [
    *"-+_.,:;=%#@&|*?!~$^\\\"'`()[]{}<> \t\n\r\0\x1b\x1c\x7f\x85\xa0\ufeff\u2028\u202e",
    *("", "é", "ß", "İ", "\u212a", "²", "٣", "\uff19", "名", "🙂", "\udcff", "\\u0000", "\\ud800"),
    *("0", "00", "-1", "1.5", "1e400", "nan", "inf", "true", "null", "[]", "{}", '""', "max"),
    *(str(number) for number in (24, 60, 9999, 65536, 2**31, 2**53 - 1, 2**63, 10**30)),
    *("9" * 5000, "x" * 5000, "[" * 2000),
]


def mutants(samples: Sequence[str]) -> st.SearchStrategy[list[str]]:
    """Ten at a time, since drawing costs hypothesis more than parsing costs us."""
    pieces = [_TOKEN.findall(sample) for sample in samples]

    def mutant(random: Random) -> str:
        tokens = list(random.choice(pieces))
        for _ in range(random.choice([1, 1, 1, 2, 4])):
            start = random.randrange(len(tokens) + 1)
            end = start + random.choice([0, 1, 1, 1, 1, 3, 20])
            tokens[start:end] = [random.choice(random.choice([_ODD, _ODD, random.choice(pieces)]))]
        return "".join(tokens)

    def ten(seed: int) -> list[str]:
        random = Random(seed)
        return [mutant(random) for _ in range(10)]

    return st.integers(0, 2**64).map(ten)


def outcome(parse: Callable[[str], Any], text: str) -> Any:
    """The value, or None after a refusal in whole sentences, short enough to read."""
    try:
        return parse(text)
    except InvalidInput as error:
        message = str(error)
    except Exception as error:
        error.add_note(f"The input: {text[:3000]!r}")
        raise
    assert len(message.split()) >= 4, message
    assert not re.search(r"object (has|is) no|NoneType|int\(\)", message), message
    return None
