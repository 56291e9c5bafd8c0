"""Mask text that arrives in pieces, where a personal value may be split between two."""

from collections.abc import Callable

from harness.privacy.known import Known


class Holdback:
    """Holds back as much as the longest thing that it might have to mask."""

    def __init__(self, known: Known, tell: Callable[[str], None]) -> None:
        self._known, self._tell = known, tell
        self._held = ""

    def add(self, piece: str) -> None:
        self._held += piece
        cut = len(self._held) - self._known.longest
        if cut <= 0:
            return
        head, whole = self._known.mask_text(self._held[:cut]), self._known.mask_text(self._held)
        # If masking the two halves apart gives something else, a value lies across the cut.
        if head + self._known.mask_text(self._held[cut:]) == whole:
            self._held = self._held[cut:]
            self._tell(head)

    def finish(self) -> None:
        if self._held:
            self._tell(self._known.mask_text(self._held))
