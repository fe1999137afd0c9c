"""Gives every file that has a nested column all of that column's fields, as a shared Parquet schema would."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from leakcheck.readers.headers import is_within
from leakcheck.tables.type_stats import TypeStats


def align_fields(
    file_stats: Sequence[Mapping[str, TypeStats]],
    top_level_names: Sequence[Iterable[str]],
    root_names: Mapping[str, str],
    declared_names: Collection[str],
) -> list[dict[str, TypeStats]]:
    """Return `file_stats` with the fields of each nested column in name order, without those that are always empty.

    `top_level_names` has the stored columns of each file, and `root_names` the stored column of each field.
    """
    used_names = {name for totals in file_stats for name, stats in totals.items() if stats.non_missing_count}
    names_by_root = defaultdict[str, list[str]](list)
    for name, root_name in sorted(root_names.items()):
        if name in used_names or (name in declared_names and not any(is_within(used, [name]) for used in used_names)):
            names_by_root[root_name].append(name)

    def list_columns(root_name: str) -> list[str]:
        fields = names_by_root[root_name]
        return fields if fields and root_name not in used_names else [root_name, *fields]

    return [
        {name: totals.get(name, TypeStats()) for root_name in names for name in list_columns(root_name)}
        for totals, names in zip(file_stats, top_level_names, strict=True)
    ]
