"""Regular expressions that are compiled on first use, since most runs use few of a module's patterns."""

import re
from typing import Any, cast


class _LazyPattern:
    def __init__(self, pattern: Any, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # `copy` and `pickle` look up special methods before `_arguments` is set.
            raise AttributeError(name)
        attribute = vars(self)[name] = getattr(re.compile(*self._arguments), name)
        return attribute


def compile_lazily[Text: (str, bytes)](pattern: Text, flags: int = 0) -> re.Pattern[Text]:
    """Return a proxy of `re.compile(pattern, flags)`. Call its methods: the functions of `re` do not accept it."""
    return cast("re.Pattern[Text]", _LazyPattern(pattern, flags))
