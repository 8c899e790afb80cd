"""Which fields of the terms go together, and the options by which users know them."""

from ccs.model.errors import InvalidInput

_JOBS_ONLY = {"inside", "restartable", "background", "deadline", "warning_signal"}
_RESERVATIONS_ONLY = {"lend", "release_idle", "users", "accounts", "maintenance"}
_NEEDS = {
    "longest": "duration",
    "work": "range",
    "efficiency": "work",
    "extensions": "extend",
    "restartable": "duration",
    "min_slice": "restartable",
    "if_caught": "warning_signal",
    "spare_nodes": "deadline",
    "spare_time": "deadline",
}
_EXCLUDES = {
    "at": {"not_before"},
    "work": {"duration"},
    "restartable": {"longest", "extend", "deadline", "at", "interactive"},
    "background": {
        *("at", "guarantee", "tentative", "deadline", "inside"),
        *("extend", "longest", "deploy", "interactive"),
    },
    "deploy": {"inside", "lend", "spare_nodes"},
    "spare_nodes": {"range"},
    "maintenance": {"range", "longest", "lend", "release_idle", "deploy", "tentative"},
}
_CONSTRAINED = {*_NEEDS, *_NEEDS.values(), *_EXCLUDES}.union(
    _JOBS_ONLY, _RESERVATIONS_ONLY, *_EXCLUDES.values()
)
_OPTIONS = {
    "duration": "--time",
    "longest": "a range of --time",
    "range": "a range such as --nodes 2-8",
    "inside": "--in",
    "warning": "--signal's notice",
    "warning_signal": "--signal",
    "interactive": "`ccs run`",
    "maintenance": "maintenance",
}


def option_of(field: str) -> str:
    return _OPTIONS.get(field) or "--" + field.replace("_", "-")


def check_combination(terms: object, *, is_reservation: bool) -> None:
    kind, foreign = ("reservation", _JOBS_ONLY) if is_reservation else ("job", _RESERVATIONS_ONLY)
    given = {
        name
        for name in _CONSTRAINED
        if (value := getattr(terms, name)) or (value == 0 and name in ("at", "not_before"))
    }
    for name in sorted(given):
        if name in foreign:
            raise InvalidInput(f"{option_of(name)} is not for a {kind}.")
        if clash := given.intersection(_EXCLUDES.get(name, ())):
            raise InvalidInput(f"{option_of(name)} does not go with {option_of(min(clash))}.")
        if name in _NEEDS and _NEEDS[name] not in given:
            raise InvalidInput(f"{option_of(name)} needs {option_of(_NEEDS[name])}.")
