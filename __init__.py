"""Lets an installed copy be imported: `from metamamba import cell, fullwave, kernels, mamba`.

The files import each other by plain names, so that they run as scripts and can be copied out.
Here those names are led into this package, where they cannot clash with a user's own modules.
"""

import builtins
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import iter_modules
from types import ModuleType

OWN_NAMES = {module.name for module in iter_modules(__path__)}


def import_within_package(
    name: str,
    globals: Mapping[str, object] | None = None,
    locals: Mapping[str, object] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    """What an import statement does in this package's files."""
    first = name.partition(".")[0]
    if level or first not in OWN_NAMES:
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = builtins.__import__(f"{__name__}.{name}", globals, locals, fromlist)
    return module if fromlist else sys.modules[f"{__name__}.{first}"]


class Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": import_within_package}
        super().exec_module(module)


class Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(f"{__name__}."):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, Finder)
