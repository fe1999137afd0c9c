"""A view of some rows of many columns, which copies a column only while it is read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import override

import numpy as np

from leakcheck.stats.arrays import Bools, Floats, Ints
from leakcheck.stats.blockwise import iter_blocks

# A view of up to this many values, or 128 MB, is worth a copy, since gathering is slower than reading in order.
MAX_COPIED_VALUES = 2**24


@dataclass(frozen=True, eq=False)
class IndexedColumns(Mapping[str, Floats]):
    """Maps each name to the values of `arrays[name]` at `indices`. Never write to them."""

    arrays: Mapping[str, Floats]
    indices: Ints
    # Whether `indices` are all rows in order, so that a lookup shares the array.
    is_identity: bool = False

    @override
    def __getitem__(self, name: str) -> Floats:
        return self.arrays[name] if self.is_identity else self.arrays[name].take(self.indices)

    @override
    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    @override
    def __len__(self) -> int:
        return len(self.arrays)

    def take(self, rows: Ints | Bools) -> IndexedColumns:
        """Return the view of `rows`."""
        return IndexedColumns(self.arrays, self.indices[rows])

    def select_columns(self, names: Iterable[str]) -> IndexedColumns:
        """Return the view of the columns `names`."""
        return IndexedColumns({name: self.arrays[name] for name in names}, self.indices, self.is_identity)

    def copy_if_small(self) -> IndexedColumns:
        """Return the same values, in arrays of their own unless they exceed `MAX_COPIED_VALUES`."""
        if len(self) * len(self.indices) > MAX_COPIED_VALUES:
            return self
        return IndexedColumns(dict(self), np.arange(len(self.indices)), is_identity=True)

    def iter_blocks(self, names: Sequence[str]) -> Iterator[tuple[Sequence[str], Floats]]:
        """Yield consecutive `names`, and their values with shape (columns, rows)."""
        return iter_blocks(names, self.__getitem__, len(self.indices))
