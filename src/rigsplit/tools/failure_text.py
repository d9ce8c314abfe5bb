"""Tells from its text alone whether a result of someone else's tool reports a failure."""

import re

from rigsplit.parsing.arguments import json_object

# Only the start counts, since a result that went well may quote an error further on.
_FAILURE = re.compile(
    r"""\s*(?:
        (?:Error|ERROR)\b(?![-_./]\w|\ (?:[Rr]ate|[Cc]ount|[Ll]og)s?\b) | error\s*: | \[(?i:error)\]
      | (?:[\w.]*(?:Error|Exception))[:(] | Traceback\ \(most\ recent\ call\ last\)
      | An\ error\ occurred\ while\ (?:running|parsing)  # openai-agents
      | <tool_use_error> | MCP\ error\ -?\d  # Claude Code, and MCP clients
      | apply_patch\ verification\ failed | failed\ to\ parse\ function\ arguments  # Codex
      | unsupported\ (?:custom\ tool\ )?call: | Script\ failed\b
      | (?:错误|出错|失败|调用失败|执行失败)\s*[:：]
    )""",
    re.VERBOSE,
)
_RETRY_PROMPT = "Fix the errors and try again."  # pydantic-ai ends each failure with this.


def looks_failed(text: str, pattern: str | None = None) -> bool:
    """Return whether a tool's result reports a failure. `pattern` is a regex for one more way to word it."""
    if pattern and re.search(pattern, text):
        return True
    fields = json_object(text) or {}
    failures = [not fields[key] for key in ("success", "ok") if isinstance(fields.get(key), bool)]
    failures += [fields[key] for key in ("isError", "is_error") if isinstance(fields.get(key), bool)]
    if failures:
        return any(failures)
    if fields:
        # A `status` of "failed" is left alone: it is as likely to be that of the order that was looked up.
        return bool(fields.get("error")) or fields.get("status") == "error"
    return bool(_FAILURE.match(text[:300])) or text.rstrip().endswith(_RETRY_PROMPT)
