"""The language of reports and of the viewer. Their own labels are translated by a gettext catalogue, `zh.po`."""

import gettext
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.resources import files
from io import BytesIO
from typing import TYPE_CHECKING

from rigsplit.core.errors import InputError, Problem

if TYPE_CHECKING:
    from polib import POFile

HTML_TAGS = {"en": "en", "zh": "zh-Hans"}  # by language
_language = ContextVar("language", default="en")


def choose_language(name: str) -> str:
    """Accept a name as systems write it, such as `zh-CN` or `zh_CN.UTF-8`."""
    language = name.lower().replace("_", "-").partition("-")[0]
    if language not in HTML_TAGS:
        raise InputError(Problem(f"no language is called {name!r}", fix=f"--lang {'|'.join(HTML_TAGS)}"))
    return language


@contextmanager
def using_language(name: str) -> Iterator[None]:
    """Word all that is rendered inside in this language."""
    token = _language.set(choose_language(name))
    try:
        yield
    finally:
        _language.reset(token)


def current_language() -> str:
    return _language.get()


@cache
def catalogue(language: str) -> "POFile":
    import polib

    return polib.pofile((files("rigsplit.report.wording") / f"{language}.po").read_text(encoding="utf-8"))


@cache
def _translations(language: str) -> gettext.NullTranslations:
    if language == "en":
        return gettext.NullTranslations()
    return gettext.GNUTranslations(BytesIO(catalogue(language).to_binary()))


def tr(message: str, /, **values: object) -> str:
    """Translate a message, and fill in its values. A value is never translated or read as a template."""
    text = _translations(_language.get()).gettext(message) if message else ""
    return text.format(**values) if values else text


def later(message: str) -> str:
    """Mark a constant as a message of the catalogue. It is given to `tr` where it is shown."""
    return message


def term(name: str | None) -> str:
    """Translate one of rigsplit's fixed names, such as a stop reason."""
    return _translations(_language.get()).pgettext("term", name) if name else ""


def plural(count: int, noun: str) -> str:
    message = _translations(_language.get()).ngettext(f"{{count}} {noun}", f"{{count}} {noun}s", count)
    return message.replace("{count}", f"{count:,}")


def joined(sentences: Iterable[str]) -> str:
    """Join sentences as their language does: Chinese puts no space after its punctuation."""
    return ("" if _language.get() == "zh" else " ").join(filter(None, sentences))
