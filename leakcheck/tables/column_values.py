"""The in-memory values of one column, with one class per column type. Their arrays are shared and read-only."""

from collections.abc import Sequence
from typing import Any, Self, override

import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.readers.lists import PART_SEPARATOR as PART_SEPARATOR
from leakcheck.stats.arrays import Bools, Floats, Hashes, Ints
from leakcheck.stats.hashing import MISSING_HASH, hash_numbers, hash_strings, hash_vectors

# A vector is displayed as this many of its leading components.
MAX_FORMATTED_COMPONENTS = 4


class NumberColumn(Struct, frozen=True):
    """Float64 values, with NaN for a missing value."""

    values: Floats

    @classmethod
    def concatenate(cls, partials: Sequence[Self]) -> Self:
        """Return the rows of all `partials`, in order."""
        return cls(np.concatenate([partial.values for partial in partials]))

    def compute_hashes(self) -> Hashes:
        """Return one hash per row. Equal values hash alike in every partition, and a missing one to `MISSING_HASH`."""
        return hash_numbers(self.values)

    def is_missing(self) -> Bools:
        """Return a mask of the missing values."""
        return np.isnan(self.values)

    def take(self, indices: Ints) -> Self:
        """Return the rows at `indices`."""
        return type(self)(self.values.take(indices, axis=0))

    def to_numpy(self) -> NDArray[Any]:
        """Return the values, without copying them."""
        return self.values

    def format_value(self, index: int) -> str:
        """Return the value at `index`, which must not be missing, as text."""
        return f"{self.values[index]:.15g}"


class BooleanColumn(NumberColumn, frozen=True):
    """True and false, stored as 1 and 0."""

    @override
    def format_value(self, index: int) -> str:
        return str(bool(self.values[index]))


class TimestampColumn(NumberColumn, frozen=True):
    """Dates and times, stored as Unix seconds in UTC."""

    @override
    def format_value(self, index: int) -> str:
        return str(np.datetime64(round(float(self.values[index])), "s")).removesuffix("T00:00:00")


class CategoryColumn(Struct, frozen=True):
    """Dictionary-encoded strings, with code -1 for a missing value. Compare two columns by hash, never by code."""

    codes: NDArray[np.int32]
    dictionary: pa.Array
    dictionary_hashes: Hashes

    @classmethod
    def from_codes(cls, codes: NDArray[np.int32], dictionary: pa.Array) -> Self:
        """Create a column, hashing each entry of `dictionary`."""
        return cls(codes, dictionary, hash_strings(dictionary.to_numpy(zero_copy_only=False)))

    @classmethod
    def concatenate(cls, partials: Sequence[Self]) -> Self:
        """Merge the dictionaries in hash order, so that the codes do not depend on the partitioning."""
        all_hashes = np.concatenate([partial.dictionary_hashes for partial in partials])
        hashes, first_indices, merged_codes = np.unique(all_hashes, return_index=True, return_inverse=True)
        codes, start = [], 0
        for partial in partials:
            code_map = np.full(len(partial.dictionary) + 1, -1, np.int32)
            code_map[:-1] = merged_codes[start : (start := start + len(partial.dictionary))]
            codes.append(code_map.take(partial.codes))
        dictionary = pa.concat_arrays([partial.dictionary for partial in partials]).take(first_indices)
        return cls(np.concatenate(codes), dictionary, hashes)

    def compute_hashes(self) -> Hashes:
        """Return one hash per row, which does not depend on the codes."""
        return np.append(self.dictionary_hashes, MISSING_HASH).take(self.codes)

    def is_missing(self) -> Bools:
        """Return a mask of the missing values."""
        return self.codes < 0

    def take(self, indices: Ints) -> Self:
        """Return the rows at `indices`, without the dictionary entries that they do not use."""
        selected = type(self)(self.codes.take(indices), self.dictionary, self.dictionary_hashes)
        is_used = selected.count_values() > 0
        if is_used.all():
            return selected
        code_map = np.append(np.cumsum(is_used) - 1, -1).astype(np.int32)
        dictionary = self.dictionary.filter(is_used)
        return type(self)(code_map.take(selected.codes), dictionary, self.dictionary_hashes[is_used])

    def to_numpy(self) -> NDArray[Any]:
        """Return an object array of strings, with NaN for a missing value."""
        strings: NDArray[Any] = np.append(self.dictionary.to_numpy(zero_copy_only=False), np.nan)[self.codes]
        return strings

    def format_value(self, index: int) -> str:
        """Return the string at `index`, which must not be missing."""
        return str(self.dictionary[self.codes[index]].as_py())

    def map_to_rows(self, entry_values: NDArray[Any], missing: float = np.nan) -> Floats:
        """Return one number per row, from `entry_values`, which has one per dictionary entry."""
        values: Floats = np.append(entry_values, missing).take(self.codes)
        return values

    def count_values(self) -> Ints:
        """Return the row count of each dictionary entry."""
        return np.bincount(self.codes + 1, minlength=len(self.dictionary) + 1)[1:]


class VectorColumn(Struct, frozen=True):
    """Float32 vectors of one dimension, such as embeddings or bit vectors. A missing row is all NaN."""

    # Of shape (rows, dimension). A row that is present may still have NaN or infinite components.
    values: NDArray[np.float32]

    @classmethod
    def concatenate(cls, partials: Sequence[Self]) -> Self:
        """Return the rows of all `partials`, in order."""
        return cls(np.concatenate([partial.values for partial in partials]))

    def compute_hashes(self) -> Hashes:
        """Return one hash per row. Equal vectors hash alike in every partition, and a missing one to `MISSING_HASH`."""
        return np.where(self.is_missing(), MISSING_HASH, hash_vectors(self.values))

    def is_missing(self) -> Bools:
        """Return a mask of the missing vectors."""
        is_missing: Bools = np.isnan(self.values[:, 0])
        is_missing[is_missing] = np.isnan(self.values[is_missing]).all(axis=1)
        return is_missing

    def take(self, indices: Ints) -> Self:
        """Return the rows at `indices`."""
        return type(self)(self.values.take(indices, axis=0))

    def to_numpy(self) -> NDArray[Any]:
        """Return an object array of one vector per row, as pandas stores them, with NaN for a missing one."""
        vectors = np.fromiter(self.values, object, len(self.values))
        vectors[self.is_missing()] = np.nan
        return vectors

    def format_value(self, index: int) -> str:
        """Return the leading components of the vector at `index`, which must not be missing, as text."""
        components = [f"{value:.4g}" for value in self.values[index, :MAX_FORMATTED_COMPONENTS]]
        return f"[{', '.join(components)}{', ...' if self.values.shape[1] > len(components) else ''}]"


type ColumnValues = NumberColumn | CategoryColumn | VectorColumn
