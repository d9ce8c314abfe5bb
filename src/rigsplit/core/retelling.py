"""Translates sentences that were stored in English, such as a diagnosis, when they are shown.

The catalogue's entries with the context `stored` are their patterns. A text that fits none stays as it is.
"""

import re
from functools import cache, lru_cache
from string import Formatter
from typing import NamedTuple

from rigsplit.core.language import catalogue, current_language, tr
from rigsplit.core.phrase import Phrase

# These slots hold more of rigsplit's own wording. Any other holds a user's or a model's text, which is kept.
_OUR_SLOTS = ("phrase", "other_phrase", "against", "source")
# These hold one word, so that a pattern with few fixed words does not take a user's sentence for its own.
_WORD_SLOTS = ("count", "factor", "step", "seconds", "tool", "name", "module_name")
_LONGEST = 1500  # characters of a clause; matching a longer one could be slow


class _Pattern(NamedTuple):
    words: list[str]
    regex: re.Pattern[str]
    translation: str


def _group(slot: str | None) -> str:
    if not slot:
        return ""
    return rf"(?P<{slot}>\S+?)" if slot in _WORD_SLOTS else rf"(?P<{slot}>.*?)"


@cache
def _patterns(language: str) -> list[_Pattern]:
    """Return first the patterns that hold a whole clause, and then those with the most fixed words."""
    patterns = []
    for entry in catalogue(language):
        if entry.msgctxt == "stored":
            parts = [(words, slot) for words, slot, _, _ in Formatter().parse(entry.msgid)]
            regex = "".join(re.escape(words) + _group(slot) for words, slot in parts)
            patterns.append(
                _Pattern([words for words, _ in parts], re.compile(regex, re.DOTALL), entry.msgstr)
            )
    return sorted(
        patterns, key=lambda one: (not one.regex.pattern.startswith("(?P<phrase>"), -len("".join(one.words)))
    )


@lru_cache(maxsize=4096)
def _clause(language: str, text: str) -> str:
    if len(text) > _LONGEST:
        return text
    for pattern in _patterns(language):
        if all(words in text for words in pattern.words) and (found := pattern.regex.fullmatch(text)):
            values = {
                slot: _clause(language, value) if slot in _OUR_SLOTS else value
                for slot, value in found.groupdict().items()
            }
            opens_with_other_words = "phrase" in values and text.startswith(values["phrase"])
            if not opens_with_other_words:
                return pattern.translation.format(**values)
    return text


def retold(given: Phrase | str | None) -> str:
    language = current_language()
    if isinstance(given, Phrase) and given.id:
        return given.words(language)
    text = str(given or "")
    if language == "en" or not text:
        return text or ""
    clauses: list[str] = []
    for piece in text.split("; "):
        # A quoted command may hold semicolons too, so only a piece of our own wording starts a clause.
        if clauses and _clause(language, piece) == piece:
            clauses[-1] += f"; {piece}"
        else:
            clauses.append(piece)
    return tr("; ").join(_clause(language, clause) for clause in clauses)


@cache
def _letters(language: str) -> frozenset[str]:
    return frozenset("".join(entry.msgstr for entry in catalogue(language)))


def is_our_wording(word: str) -> bool:
    """Return whether translations may have put this word on a page. With no spaces, a word may span several."""
    language = current_language()
    return language != "en" and not word.isascii() and _letters(language).issuperset(word)
