"""Keeps the numerical libraries from importing modules that an audit seldom uses, which would double a short run.

This changes process-wide state, so only the CLI may call it, before any thread imports these libraries.
"""

import sys
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import LazyLoader, find_spec, module_from_spec
from types import ModuleType
from typing import override

import numpy as np
import pyarrow as pa

# SciPy copies every attribute of NumPy as it loads, which imports these, and with them unittest and pytest.
_UNUSED_NUMPY_MODULES = ("testing", "f2py", "polynomial", "ctypeslib")
# An audit uses little of each. To fit one tree, scikit-learn would spend a second importing pandas and most of SciPy.
_LAZY_PACKAGES = ("scipy", "sklearn")


def defer_unused_imports() -> None:
    """Make unused submodules load on first use, and keep Arrow from importing pandas."""
    if _LazyImportsLoader not in sys.meta_path:
        sys.meta_path.insert(0, _LazyImportsLoader)
    for name in _UNUSED_NUMPY_MODULES:
        if f"numpy.{name}" not in sys.modules and (spec := find_spec(f"numpy.{name}")) and spec.loader:
            spec.loader = LazyLoader(spec.loader)
            module = sys.modules[spec.name] = module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(np, name, module)
    if "pandas" not in sys.modules and (spec := find_spec("pandas")) and spec.loader:
        importer = _PandasImporter(spec, spec.loader)
        sys.meta_path.insert(0, importer)
        # Arrow tries to import pandas at its first conversion, only to test whether the argument is a pandas object.
        pa.array([])
        importer.is_enabled = True


class _AllModules:
    def __contains__(self, name: object) -> bool:
        return True


class _LazyImportsLoader(SourceFileLoader):
    """Finds the source modules of `_LAZY_PACKAGES`, and runs them with lazy top-level imports (PEP 810)."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.partition(".")[0] in _LAZY_PACKAGES else None
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = cls(name, spec.loader.path)
        return spec

    @override
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__lazy_modules__"] = _AllModules()
        super().exec_module(module)


class _PandasImporter(Loader):
    """Once enabled, imports pandas on request, and then activates Arrow's support for its objects."""

    def __init__(self, spec: ModuleSpec, loader: Loader) -> None:
        self.is_enabled = False
        self._spec, self._loader = spec, loader
        spec.loader = self

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._spec.name:
            return None
        if not self.is_enabled:
            raise ModuleNotFoundError(name)
        return self._spec

    @override
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__loader__"] = self._spec.loader = self._loader
        self._loader.exec_module(module)
        pa.array([0]).to_pandas()
