"""The handlers of the effects that a call description's `does` can name. Each module is imported on first use."""

import re
from functools import cache
from importlib import import_module
from pathlib import Path

from leakcheck.core.file_discovery import list_file_stems
from leakcheck.flow.python.call import EFFECT_HANDLERS, CallContext
from leakcheck.flow.python.values import AbstractValue
from leakcheck.spec.calls import CallEffect

_REGISTRATION = re.compile(rb"@register_effect\(([^)]*)\)")


def apply_effect(effect: CallEffect, call: CallContext) -> AbstractValue:
    """Interpret `call` by the handler of `effect`."""
    if effect not in EFFECT_HANDLERS:
        import_module(index_effect_modules()[effect])
    return EFFECT_HANDLERS[effect](call)


@cache
def index_effect_modules() -> dict[str, str]:
    """Map each effect to the module that registers it. Searching the sources is far faster than importing them."""
    directory = Path(__file__).parent
    return {
        effect.decode(): f"{__name__}.{stem}"
        for stem in list_file_stems(directory, ".py")
        for arguments in _REGISTRATION.findall((directory / f"{stem}.py").read_bytes())
        for effect in arguments.split(b'"')[1::2]
    }
