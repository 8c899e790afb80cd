"""What running preemptible jobs would claim if they were booked, and who uses each profile."""

from collections.abc import Iterable

from ccs.planner.pool import Claim
from ccs.planner.profile import Profile


class PreemptibleUses:
    def __init__(self) -> None:
        self.claims: dict[int, list[Claim]] = {}
        self.stale: set[int] = set()
        """The jobs that have started, ended or changed since their claims were set."""
        self._users: dict[Profile, set[int]] = {}

    def users_of(self, profiles: Iterable[Profile]) -> set[int]:
        return {id for profile in profiles for id in self._users.get(profile, ())}

    def update(self, id: int, claims: list[Claim] | None) -> None:
        for profile in {profile for profile, _ in self.claims.pop(id, ())}:
            self._users[profile].remove(id)
            if not self._users[profile]:
                del self._users[profile]
        if claims is not None:
            self.claims[id] = claims
            for profile, _ in claims:
                self._users.setdefault(profile, set()).add(id)
