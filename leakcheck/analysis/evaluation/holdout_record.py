"""The holdout record: a small JSON file, meant for version control, with one entry per evaluation on a test set."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, field

from leakcheck.core.atomic_write import save_text
from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path
from leakcheck.spec.model import Spec

HOLDOUT_RECORD_FILENAME = "leakcheck-holdout.json"
FORMAT_VERSION = 1


class HoldoutFingerprint(Struct, frozen=True):
    """Identifies test rows by content, whatever their order or file. It holds hashes, and no value."""

    row_count: int = field(name="count")
    # For each of a few columns, a hash of its values paired with the target.
    column_digests: dict[str, str] = field(name="columns")
    # A bottom-k sketch of the row hashes in hexadecimal, which detects partial overlap. Empty if many rows repeat.
    sketch_keys: str = field(name="landmarks")

    def parse_sketch_keys(self) -> list[int]:
        """Return `sketch_keys` as integers."""
        return [int(key, 16) for key in self.sketch_keys.split()]


class ModelFingerprint(Struct, frozen=True):
    """Identifies a model by its errors on the test rows."""

    # The errors' mean, root mean square, and mean product with the indicator of a target above its median.
    moments: tuple[float, float, float]
    # The error on each row of the sketch.
    sketch_errors: str = field(name="errors")

    def parse_sketch_errors(self) -> list[float]:
        """Return `sketch_errors` as numbers."""
        return [float(error) for error in self.sketch_errors.split()]


class HoldoutEvaluation(Struct, frozen=True):
    """One evaluation of some models on a test set."""

    timestamp: str = field(name="opened")
    rows: HoldoutFingerprint
    models: dict[str, ModelFingerprint]

    def __post_init__(self) -> None:
        keys = self.rows.parse_sketch_keys()
        if any(len(model.parse_sketch_errors()) != len(keys) for model in self.models.values()):
            raise ValueError("`errors` and `landmarks` differ in length")
        if not all(0 <= key < 2**64 for key in keys):
            raise ValueError("`landmarks` has a value that is not a 64-bit hash")


class _Header(Struct):
    version: int


class _Record(_Header):
    evaluations: list[HoldoutEvaluation] = field(name="openings")


def get_holdout_record_path(spec: Spec) -> Path:
    """Return the record's path, in the directory of the spec."""
    return spec.origin.directory / HOLDOUT_RECORD_FILENAME


def read_holdout_record(path: Path) -> list[HoldoutEvaluation]:
    """Return the evaluations at `path`, or none if there is no file. Raises `InputError` if it is invalid."""
    try:
        content = path.read_bytes()
        if (version := msgspec.json.decode(content, type=_Header).version) != FORMAT_VERSION:
            raise InputError(
                f"{format_path(path)}: `version` is {version}, so a later leakcheck wrote it. Upgrade to read it."
            )
        return msgspec.json.decode(content, type=_Record).evaluations
    except FileNotFoundError:
        return []
    except msgspec.DecodeError as error:
        raise InputError(
            f"{format_path(path)}: not a holdout record ({error}). Restore it from git; "
            "after a merge, keep the `openings` of both branches."
        ) from None


def write_holdout_record(path: Path, evaluations: Sequence[HoldoutEvaluation]) -> None:
    """Replace the record at `path` atomically."""
    content = msgspec.json.encode(_Record(FORMAT_VERSION, [*evaluations]))
    save_text(path, msgspec.json.format(content).decode() + "\n")
