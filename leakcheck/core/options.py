"""The options of a run that are not part of the spec."""

from numbers import Integral

from msgspec import Struct
from msgspec.structs import force_setattr

from leakcheck.core.errors import InputError
from leakcheck.core.limits import ExecutionLimits

# The range of scikit-learn's `random_state`.
SEED_RANGE = range(2**32)


class RunOptions(Struct, frozen=True):
    """The rule selection, seed, redaction and execution settings. An invalid `seed` raises `InputError`."""

    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    seed: int = 0
    show_values: bool = False
    scheduler: str | None = None
    limits: ExecutionLimits = ExecutionLimits()

    def __post_init__(self) -> None:
        if not (isinstance(self.seed, Integral) and int(self.seed) in SEED_RANGE):
            raise InputError(f"The seed is {self.seed!r}. Give an integer from 0 to {SEED_RANGE[-1]:,}.")
        # A NumPy integer would overflow in the hashes that are derived from the seed.
        force_setattr(self, "seed", int(self.seed))
