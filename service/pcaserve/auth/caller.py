"""The identity and permissions of the sender of a request."""

import fnmatch
import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

# Each role has the permissions of those before it.
Role = Literal["client", "operator", "trainer", "admin"]
_RANKS = frozendict({role: rank for rank, role in enumerate(get_args(Role))})


@dataclass(frozen=True)
class Caller:
    """An authenticated API key.

    Attributes:
        name: The key's name, recorded as the actor of changes.
        role: The role, or None on a public path, where no key is checked.
        models: Globs of the model names that the caller may access, or None for all.
        expires_at: When the key expires, in seconds since the epoch.
    """

    name: str
    role: Role | None
    models: tuple[str, ...] | None = None
    expires_at: float = math.inf

    def has_role(self, role: Role) -> bool:
        return self.role is not None and _RANKS[self.role] >= _RANKS[role]

    def can_access(self, model_name: str) -> bool:
        return self.models is None or self._model_pattern.match(model_name) is not None

    @cached_property
    def _model_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(fnmatch.translate, self.models or ())) or "(?!)")  # `(?!)` never matches

    def can_manage_keys(self) -> bool:
        # An admin key with `models` set could otherwise create an unrestricted key.
        return self.role == "admin" and self.models is None


ANONYMOUS_CALLER = Caller("anonymous", None, models=())
# The caller of a server that has no keys.
LOCAL_CALLER = Caller("local", "admin")
