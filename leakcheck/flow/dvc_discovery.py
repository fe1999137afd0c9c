"""Finds the dvc.yaml files that may order a project's scripts."""

from collections.abc import Iterable
from pathlib import Path

from leakcheck.core.file_discovery import is_directory, is_file, iter_directories_to_root, walk_files
from leakcheck.flow.documents import SourceReader
lazy from leakcheck.flow import dvc

DVC_FILE_NAME = "dvc.yaml"


class DvcIndex:
    """Caches the pipelines of one run, whose projects may share a DVC repository. `known_files` need no search."""

    def __init__(self, known_files: Iterable[Path] = ()) -> None:
        self._known_files = frozenset(known_files)
        self._files_by_directory: dict[Path, list[Path]] = {}
        self._pipelines: dict[frozenset[Path], list[dvc.DvcPipeline]] = {}

    def find_pipelines(self, root: Path, named_files: Iterable[Path], reader: SourceReader) -> list[dvc.DvcPipeline]:
        """Return the pipelines of the known and the named files, and of the DVC repository that contains `root`."""
        files = self._known_files.union(named_files)
        directory = next((path for path in iter_directories_to_root(root) if is_directory(path / ".dvc")), None)
        if reader.has_file(root / DVC_FILE_NAME):
            files, directory = files | {root / DVC_FILE_NAME}, directory or root
        if directory:
            if directory not in self._files_by_directory:
                paths = walk_files(directory, (DVC_FILE_NAME,), reader.track_dependency)
                self._files_by_directory[directory] = [
                    path for path in paths if path.name == DVC_FILE_NAME and is_file(path)
                ]
            files = files.union(self._files_by_directory[directory])
        if files and files not in self._pipelines:
            self._pipelines[files] = dvc.read_pipelines(sorted(filter(reader.has_file, files)), reader)
        return self._pipelines.get(files, [])
