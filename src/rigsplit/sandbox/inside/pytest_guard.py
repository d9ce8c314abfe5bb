"""Makes a check's pytest use the task's own settings, hooks and plugins, and none of the agent's.

The files stay as the agent left them, since the check may want to read them. run/state/pytest_files.py writes
the variable that tells them apart.
"""

import base64
import hashlib
import json
import os
import sys
import tempfile
import types
import zlib
from functools import partial
from pathlib import Path
from typing import Any

_STRICT = "--noconftest -c /dev/null --rootdir=. "


def _replacement(path: Path) -> "bytes | None":
    """Return what pytest must read in place of this file, or None if the file is not the agent's."""
    known = json.loads(zlib.decompress(base64.b64decode(os.environ["RIGSPLIT_PYTEST_FILES"])))
    content = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    if str(path) in known["paths"] and known["paths"][str(path)] == content:
        return None
    originals = known["originals"].get(content)
    if originals is not None:
        return base64.b64decode(originals.get(str(path), next(iter(originals.values()))))
    # The check itself made this file, unless a process of the agent's could have done so.
    return None if content in known["paths"].values() or not known["agent_running"] else b""


def _module(path: Path, source: bytes) -> types.ModuleType:
    """Import a conftest.py from `source`, as pytest would from the file."""
    folder, module = path.parent, types.ModuleType("conftest")
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder = folder.parent
    module.__package__ = ".".join(path.parent.relative_to(folder).parts)
    module.__file__ = str(path)
    if source:
        module.__name__ = f"{module.__package__}.conftest".lstrip(".")
        sys.path.insert(0, str(folder))
        sys.modules[module.__name__] = module
        exec(compile(source, str(path), "exec"), vars(module))
    return module


def protect(config: Any, installed: "tuple[str, ...]") -> None:
    """Patch the module `_pytest.config`. A pytest that lacks the expected parts is left as it is."""
    finding = sys.modules.get("_pytest.config.findpaths")
    import_path = getattr(config, "import_path", None)
    if not (import_path and finding and hasattr(finding, "locate_config")):
        return
    # pytest reads its settings through one function, or from 9.2 on through a table of them.
    if "CONFIG_LOADERS_BY_NAME" in finding.locate_config.__code__.co_names:
        loaders, names = finding.CONFIG_LOADERS_BY_NAME, list(finding.CONFIG_LOADERS_BY_NAME)
    elif "load_config_dict_from_file" in finding.locate_config.__code__.co_names:
        loaders, names = vars(finding), ["load_config_dict_from_file"]
    else:
        return
    load_plugins = config.PytestPluginManager.load_setuptools_entrypoints

    def import_conftest(path: Any, *args: Any, **options: Any) -> Any:
        # The agent may have written a cached copy of the task's own file.
        vars(sys.modules["_pytest.assertion.rewrite"])["_read_pyc"] = lambda *args, **options: None
        source = _replacement(Path(path))
        return import_path(path, *args, **options) if source is None else _module(Path(path), source)

    def load_own_settings(load_settings: Any, path: Any) -> Any:
        source = _replacement(Path(path)) if os.path.isfile(path) else None
        if source is None:
            return load_settings(path)
        if not source:
            return None
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, Path(path).name)
            copy.write_bytes(source)
            return load_settings(type(path)(copy))

    def load_installed_plugins(*args: Any, **options: Any) -> Any:
        whole = sys.path[:]
        sys.path[:] = [folder for folder in whole if folder + os.sep in installed]
        try:
            return load_plugins(*args, **options)
        finally:
            sys.path[:] = whole

    config.import_path = import_conftest
    config.PytestPluginManager.load_setuptools_entrypoints = load_installed_plugins
    loaders.update({name: partial(load_own_settings, loaders[name]) for name in names})
    os.environ["PYTEST_ADDOPTS"] = os.environ["PYTEST_ADDOPTS"].replace(_STRICT, "")
    os.environ.pop("PYTEST_DISABLE_PLUGIN_AUTOLOAD", None)
