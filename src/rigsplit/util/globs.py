"""Globs as tasks write them."""

import re
from collections.abc import Callable
from functools import cache


@cache
def glob_test(pattern: str) -> Callable[[str], bool]:
    """Return a test for the paths that an absolute glob names, and for all that is in them."""
    from wcmatch import glob  # Most tasks protect nothing, and the import takes 10 ms.

    pattern = pattern.replace("\\", "\\\\")
    # Here `**` crosses folders inside a name too, as in `src/**.py`.
    across = re.sub(r"(?<=[^/])\*\*|\*\*(?=[^/])", "*/**/*", pattern)
    forms = [form + inside for form in (pattern, across) for inside in ("", "/**")]
    return glob.compile(forms, flags=glob.GLOBSTAR | glob.DOTGLOB).match
