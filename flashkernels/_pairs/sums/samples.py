"""What has been worked out from one set of samples and weights, kept for later calls on them."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_T = TypeVar("_T")


class Prepared:
    """Each thing has a name, and only its latest version is kept."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Hashable, Any]] = {}

    def find(self, name: Hashable, version: Hashable) -> Any:
        """None unless it is kept. The version is all else that it depends on, such as a width."""
        known = self._known.get(name)
        return known[1] if known is not None and known[0] == version else None

    def keep(self, name: Hashable, version: Hashable, value: Any) -> None:
        self._known[name] = version, value


def recall(
    prepared: Prepared | None, name: Hashable, version: Hashable, make: Callable[[], _T]
) -> _T:
    """What `make` returns, which it is asked for once if there is anywhere to keep it."""
    if prepared is None:
        return make()
    if (kept := prepared.find(name, version)) is None:
        prepared.keep(name, version, kept := (make(),))
    value: _T = kept[0]
    return value
