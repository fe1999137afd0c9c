"""Aligns plain-text tables."""

from collections.abc import Sequence

from leakcheck.output.formatting import measure_width


def align_columns(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    """Return one padded line per row. `alignments` has a "<" (left) or a ">" (right) for each column."""
    widths = [max(map(measure_width, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            f"{cell:{alignment}{width + len(cell) - measure_width(cell)}}"
            for cell, alignment, width in zip(row, alignments, widths, strict=True)
        ).rstrip()
        for row in rows
    ]
