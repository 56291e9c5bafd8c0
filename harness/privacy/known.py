"""The personal values that one run has met, and the placeholders that stand for them."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence

from harness import values
from harness.values import Json, Mark

PLACEHOLDER = re.compile(r"\[REDACTED_[A-Z0-9]+_[0-9a-f]{6}_\d+\]")

# Chinese has no spaces, so there each character is a word of its own.
_WORD = re.compile(r"[A-Za-z0-9]+|[^\W\x00-\x7f]")
_WORD_OR_PLACEHOLDER = re.compile(f"{PLACEHOLDER.pattern}|{_WORD.pattern}")
_JOINED = re.compile(r"[A-Za-z0-9]{2}")
_SHORTEST_NUMBER = 7
_PAIRED = "="


def watermark(trace_id: str) -> str:
    return hashlib.sha256(trace_id.encode()).hexdigest()[:6]


class Known:
    """A value is masked where a mark says that it lies, and wherever else it shows up.

    Placeholders are numbered in the order of meeting, which the journal keeps, so they are the
    same after a restart and on every page.
    """

    def __init__(self, trace_id: str) -> None:
        self._trace_id = trace_id
        self._watermark = ""
        self._placeholders: dict[str, str] = {}
        self._originals: dict[str, str] = {}
        self._counts: dict[str, int] = {}
        # Looked up by first word, so a scan takes no longer however many values are known.
        self._spans: dict[str, set[tuple[int, int]]] = {}
        self._by_lower: dict[str, str] = {}
        self.longest = 0
        self._pairs: dict[str, str] = {}
        self.unrecorded: list[tuple[str, str]] = []

    def __len__(self) -> int:
        return len(self._placeholders)

    def add(self, text: str, kind: str) -> str:
        if placeholder := self._placeholders.get(text):
            return placeholder
        self._watermark = self._watermark or watermark(self._trace_id)
        number = self._counts[kind] = self._counts.get(kind, 0) + 1
        placeholder = self._placeholders[text] = f"[REDACTED_{kind}_{self._watermark}_{number}]"
        self._originals[placeholder] = text
        self.longest = max(self.longest, len(text) + 1)
        self.unrecorded.append((text, kind))
        core = text.strip()
        if _is_distinctive(core) and (first := _WORD.search(core)):
            self._spans.setdefault(first[0].lower(), set()).add((len(core), first.start()))
            self._by_lower.setdefault(core.lower(), placeholder)
        return placeholder

    def pair(self, text: str, masked: str) -> None:
        """Remember how a text is masked, where searching it for known values would miss some."""
        if self.mask_text(text) != masked:
            self._pairs[text] = masked
            self.unrecorded.append((text, _PAIRED + masked))

    def recall(self, recorded: Iterable[Sequence[str]]) -> None:
        for text, kind in recorded:
            if kind.startswith(_PAIRED):
                self._pairs[text] = kind.removeprefix(_PAIRED)
            else:
                self.add(text, kind)
        self.unrecorded.clear()

    def within(self, value: Json) -> list[tuple[str, str]]:
        """The personal values in `value`, with their kinds, for another run to take in."""
        found: dict[str, str] = {}

        def look(leaf: Json) -> None:
            masked = self._mask_leaf(leaf)
            for placeholder in PLACEHOLDER.findall(masked) if isinstance(masked, str) else ():
                if placeholder in self._originals:
                    found[self._originals[placeholder]] = placeholder.split("_")[1]
            if isinstance(leaf, str) and leaf in self._pairs:
                found[leaf] = _PAIRED + self._pairs[leaf]

        values.map_leaves(value, look, keys=True)
        return list(found.items())

    def take_in(self, personal: Iterable[Sequence[str]]) -> None:
        for text, kind in personal:
            if kind.startswith(
                _PAIRED
            ):  # its placeholders are the other run's, and restore nothing
                self.pair(text, kind.removeprefix(_PAIRED))
            else:
                self.add(text, kind)

    def learn(self, value: Json, marks: Iterable[Mark]) -> Json:
        """Note what lies at the marks, and return `value` with those places masked."""
        for path, kind in marks:
            value = at_path(value, path, lambda leaf, kind=kind: self._stand_in(leaf, kind))  # type: ignore[misc]
        return value

    def _stand_in(self, leaf: Json, kind: str) -> Json:
        if isinstance(leaf, str) and leaf in self._originals:
            return leaf  # two marks overlap
        return leaf if leaf in (None, "") else self.add(values.as_text(leaf), kind)

    def mask(self, value: Json, marks: Iterable[Mark] = ()) -> Json:
        value = self.learn(value, marks)
        return (
            values.map_leaves(value, self._mask_leaf, keys=True)
            if self._spans or self._pairs
            else value
        )

    def _mask_leaf(self, leaf: Json) -> Json:
        if isinstance(leaf, str):
            return self.mask_text(leaf)
        if type(leaf) is int and len(digits := str(leaf)) >= _SHORTEST_NUMBER:
            return self._by_lower.get(digits, leaf)
        return leaf

    def mask_text(self, text: str) -> str:
        text = self._pairs.get(text, text)
        if text.isascii() and self._spans.keys().isdisjoint(_WORD.findall(text.lower())):
            return text
        parts: list[str] = []
        done = 0
        for word in _WORD_OR_PLACEHOLDER.finditer(text):
            for length, offset in sorted(self._spans.get(word[0].lower(), ()), reverse=True):
                start = word.start() - offset
                end = start + length
                found = text[start:end] if start >= done else ""
                if found.lower() in self._by_lower and not _JOINED.match(text, end - 1):
                    parts += (
                        text[done:start],
                        self._placeholders.get(found) or self._by_lower[found.lower()],
                    )
                    done = end
                    break
        return "".join([*parts, text[done:]])

    def restore(self, value: Json) -> Json:
        def restore_leaf(leaf: Json) -> Json:
            if not isinstance(leaf, str) or "[REDACTED_" not in leaf:
                return leaf
            real = PLACEHOLDER.sub(lambda found: self._originals.get(found[0], found[0]), leaf)
            self.pair(real, self.mask_text(leaf))  # a short value couldn't be found again
            return real

        return values.map_leaves(value, restore_leaf, keys=True) if self._originals else value


def _is_distinctive(text: str) -> bool:
    """`TX` or `12` would be found all over text that has nothing to do with the person."""
    if text.isdigit():
        return len(text) >= 5
    return len(text) >= (3 if text.isascii() else 2) and text not in ("true", "false")


def at_path(value: Json, path: Sequence[str], change: Callable[[Json], Json]) -> Json:
    """A copy of `value` with `change` applied to each leaf at or below `path`."""
    if not path:
        return values.map_leaves(value, change)
    if isinstance(value, list):
        return [at_path(item, path, change) for item in value]
    if isinstance(value, dict) and path[0] in value:
        return {**value, path[0]: at_path(value[path[0]], path[1:], change)}
    return value


def marked(name: str, value: Json, marks: Sequence[Mark]) -> dict[str, Json]:
    """An event's payload that holds `value` as `name`, and says where its personal data lies."""
    if not marks:
        return {name: value}
    return {name: value, "marks": [((name, *path), kind) for path, kind in marks]}
