"""The spec's `read` key: options for parsing data files."""

import re
from typing import Annotated, Literal
lazy from zoneinfo import ZoneInfo

from msgspec import Meta, Struct

# The value of `date_format` for Excel's date serials, such as 45292.
SERIAL_DATE_FORMAT = "excel"


class ReadOptions(Struct, frozen=True):
    """An option that is None is detected from the file, or takes its default."""

    separator: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    timezone: str | None = None
    missing: tuple[str, ...] | None = None
    sheet: str | None = None
    header_row: Annotated[int, Meta(ge=1, le=50)] | None = None
    units_row: bool | None = None
    totals_row: bool | None = None

    def __post_init__(self) -> None:
        if self.separator is not None and not (len(self.separator) == 1 and self.separator.isascii()):
            raise ValueError('`read.separator` must be one character, such as ";" or "\\t" in double quotes.')
        try:
            "a".encode(self.encoding or "utf-8")  # `codecs.lookup` would also accept non-text codecs such as hex.
        except LookupError, UnicodeError:
            raise ValueError(f"there is no encoding {self.encoding!r}. Try utf-8, cp1252 or utf-16.") from None
        if self.date_format not in (None, SERIAL_DATE_FORMAT) and not re.fullmatch(
            r"([^%]*%[aAbBdfGHIjmMpSuUVwWyYzZ])+[^%]*", self.date_format or ""
        ):
            raise ValueError(
                '`read.date_format` must be written with strptime\'s codes, as in "%d/%m/%Y", or be "excel".'
            )
        if self.timezone:
            try:
                ZoneInfo(self.timezone)
            except KeyError, ValueError, OSError:
                raise ValueError(f"there is no time zone {self.timezone!r}. Try UTC or Europe/Paris.") from None
