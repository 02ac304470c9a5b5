"""What the user says about an input, which settles what the reader would otherwise work out."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """How to read files. Each option applies to the formats that have such a thing.

    Attributes:
        encoding: That of a text file, such as `cp1250`. By default UTF-8, or a guess if the file is not that.
        sheet: The name of a workbook's sheet, or its number from 1.
        no_header: Whether the first row of a CSV file or a sheet is data. Columns are then named 1, 2, 3.
    """

    encoding: str | None = None
    sheet: str | None = None
    no_header: bool = False
