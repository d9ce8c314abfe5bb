"""Turn a server's error into a RequestError, by the table in error_rules.py."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from rigsplit.core.phrase import Phrase
from rigsplit.models.error_rules import RULES, Kind
from rigsplit.util.text import brief, printable


class RequestError(Exception):
    """One request failed. `wait` is the number of seconds that the server asks us to wait."""

    def __init__(
        self, kind: Kind, detail: Phrase | str, fix: str = "", quirk: str = "", wait: float | None = None
    ):
        super().__init__(detail)
        self.detail = Phrase.of(detail)
        self.kind, self.fix, self.quirk, self.wait = kind, fix, quirk, wait


def classify(status: int, body: Any, headers: Mapping[str, str], url: str = "") -> RequestError:
    """Find the rule for an error whose `body` is JSON or text. Even a status of 200 may bring an error."""
    error = body[0] if isinstance(body, list) and body else body  # Gemini wraps it in a list.
    if isinstance(error, dict):
        error = error.get("error") or error
    message = error
    if isinstance(error, dict):
        message = error.get("message") or error.get("detail") or error
        if status == 200 and re.fullmatch(r"[45]\d\d", str(error.get("code"))):
            status = int(error["code"])
    wait = retry_after(headers)
    evidence = json.dumps(error, ensure_ascii=False)[:2000]
    if status in (402, 429):
        evidence += f" {url}"
        if wait is not None:
            evidence += " retry-after"
    rule = next(
        rule
        for rule in RULES
        if re.fullmatch(rule.status, str(status)) and re.search(rule.words, evidence, re.I)
    )
    kind = rule.kind
    if headers.get("x-should-retry") == "false" and kind in ("busy", "transient"):
        kind = "provider_error"
    elif headers.get("x-should-retry") == "true" and kind == "provider_error" and not rule.quirk:
        kind = "transient"
    detail = Phrase(
        "http_error", status=status, message=printable(brief(str(message), 400)) or Phrase("no_message")
    )
    return RequestError(kind, detail, rule.fix, rule.quirk, wait)


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d*)?", headers.get(name, "").strip()):
            return float(headers[name]) * unit
    with suppress(KeyError, ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
