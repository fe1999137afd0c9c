"""The typed, partitioned rows of all sources, before they are assigned to splits."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct, field

from leakcheck.core.facts import UndeclaredError, fact
from leakcheck.core.inputs import DependencyTracker
from leakcheck.core.options import RunOptions
from leakcheck.core.progress import Progress
from leakcheck.execution.workers import Handle, Workers, map_reduce
from leakcheck.readers.arrays import ArrayFrame, PairFrame
from leakcheck.readers.data_files import DataInput, find_data_files, list_local_files
from leakcheck.readers.formats import ChunkStream, open_frame
from leakcheck.readers.frames import Frame
from leakcheck.readers.source_file import SourceFile
from leakcheck.readers.sparse import SparseProjection
from leakcheck.readers.table_inputs import open_input
from leakcheck.readers.versions import require_unchanged_objects
from leakcheck.spec.model import DATA_SOURCE_KEYS, Spec
from leakcheck.stats.arrays import Ints
from leakcheck.tables.loading import load_partitions
from leakcheck.tables.rows import Rows
from leakcheck.tables.schema import Field


class InputFrames(Struct, frozen=True):
    """The objects given in Python: frames by their key under `data` or `sources`, and the folds of `train`."""

    by_source: Mapping[str, Frame] = field(default_factory=dict)
    # A scikit-learn splitter, or an iterable of index pairs.
    cv: Any = None

    @property
    def projection(self) -> SparseProjection | None:
        """The reduction that all splits share, if they are wide sparse matrices."""
        frame = self.by_source.get("table") or self.by_source.get("train")
        features = frame.features if isinstance(frame, PairFrame) else frame
        return features.projection if isinstance(features, ArrayFrame) else None


class Table(Struct, frozen=True):
    """The loaded data. In its partitions, `Rows.segment_ids` is the index of each row's source in `sources`."""

    files: tuple[SourceFile, ...]
    fields: Mapping[str, Field]
    partitions: Sequence[Handle]
    # The position of each partition's first row.
    partition_starts: Ints
    workers: Workers
    # The stream of each file and table. That of a table replays the rows that were loaded.
    streams: Mapping[DataInput, ChunkStream] = field(default_factory=dict)

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(file.source for file in self.files))

    @property
    def nested_columns(self) -> set[str]:
        """The objects, at any depth, that were expanded into fields."""
        return {name for file in self.files for name in file.nested_columns}

    @property
    def row_count(self) -> int:
        return sum(file.row_count for file in self.files)

    def scan_partitions[T](self, function: Callable[[Rows], T]) -> list[T]:
        """Return `function` of each partition, in order."""
        return self.workers.gather_results(function, self.partitions)

    def reduce_partitions[T](self, function: Callable[[Rows], T], merge: Callable[[list[T]], T]) -> T:
        """Like `scan_partitions`, with the results reduced on the workers by `merge`."""
        return map_reduce(self.workers, function, merge, self.partitions)


@fact
def load_table(
    spec: Spec,
    frames: InputFrames,
    options: RunOptions,
    dependencies: DependencyTracker,
    progress: Progress,
    workers: Workers,
) -> Table:
    """Read all declared files and frames. Raises `UnavailableError` if there are none."""
    progress.set_status("reading the data")
    declared_columns = {name for name, _, _ in spec.iter_declared_columns()}
    streams = [
        open_frame(source, frame, declared_columns, options.limits)
        for source, frame in frames.by_source.items()
        if source in DATA_SOURCE_KEYS
    ]
    if not ((inputs := find_data_files(spec)) or streams):
        raise UndeclaredError("no data is declared; name it under `data`")
    for path in list_local_files(inputs):
        dependencies.track_dependency(path)
    with require_unchanged_objects(inputs):
        opened = {each_input: open_input(each_input, spec.read, options.limits) for each_input in inputs}
        streams = sorted([*streams, *opened.values()], key=lambda stream: DATA_SOURCE_KEYS.index(stream.source))
        loaded = load_partitions(spec, streams, workers)
    return Table(*loaded, workers, opened)
