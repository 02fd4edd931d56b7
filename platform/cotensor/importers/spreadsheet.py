"""Delimited text as editors and spreadsheets save it: its rows with their lines, and its whole numbers."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice

from cotensor_world.errors import InputError, excerpt

_DELIMITERS = ",;\t| "
_DECLARED = re.compile(r'\A"?sep=(.)"?[,;\t ]*$', re.IGNORECASE | re.MULTILINE)
_NUMBER = re.compile(r"[-+]?\d[\d.,'_ ]*(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,'_ ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]0+)?")
_DECIMAL = re.compile(r"\d+(?:[.,]\d*)?(?:[eE][-+]?\d{1,2})?")
_RUN_OF_NUMBERS = re.compile(r"(?:[,;\t] *\d+ *){3}")


@dataclass(frozen=True)
class Row:
    line: int
    cells: tuple[str, ...]
    """Stripped, and without the empty ones at the end."""
    delimiter: str

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def numbers(self) -> int:
        return sum(map(is_number, self.cells))


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def read_rows(text: str) -> Iterator[Row]:
    """The rows that hold anything. The delimiter is the one declared by `sep=`, or that sets most numbers apart."""
    if declared := _DECLARED.match(text):
        text = text[declared.end() :]
    delimiter = declared[1] if declared and declared[1] in _DELIMITERS else _likeliest(text, _DELIMITERS)
    for row in _split(text, delimiter, 1):
        if any("\n" in cell and _RUN_OF_NUMBERS.search(cell) for cell in row.cells):
            raise InputError("a quote opens here and takes in the rows below", "Close or remove it", line=row.line)
        if len(row.cells) > 1:
            yield row
        elif line := row[0].rstrip(_DELIMITERS):
            # A spreadsheet that expected another delimiter keeps each whole line in its first cell.
            inner = _split(line, _likeliest(line, _DELIMITERS[:-1]), row.line)
            yield next((whole for whole in inner if len(whole.cells) > 3), row)


def _likeliest(text: str, delimiters: str) -> str:
    def score(delimiter: str) -> tuple[int, int]:
        with suppress(InputError):
            wide = [row for row in islice(_split(text[: 1 << 15], delimiter, 1), 200) if len(row.cells) > 3]
            return sum(row.numbers > 2 for row in wide), len(wide) * (delimiter != " ")
        return 0, 0

    return max(delimiters, key=score)


def _split(text: str, delimiter: str, first_line: int) -> Iterator[Row]:
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), first_line
    try:
        for written in reader:
            cells = [_unwrapped(cell.strip()) for cell in written]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(line, tuple(cells), delimiter)
            line = first_line + reader.line_num
    except csv.Error:
        raise InputError("this is not a row of a table", "Close its quotes, or check the file", line=line) from None


def _unwrapped(cell: str) -> str:
    """Without the marks that keep a cell as text: ="224", '224 and '224'."""
    if cell.startswith(('="', '"')) and cell.endswith('"'):
        return cell.removeprefix("=")[1:-1].strip()
    return cell[1:].removesuffix("'").strip() if cell.startswith("'") else cell


def whole_number(row: Row, column: int, table: Sequence[Row], what: str, most: int) -> int:
    """The cell as a number from 1 to `most`. The rest of its column settles whether `1.000` is one or a thousand."""
    cell = row[column].removeprefix("+")
    grouped = _GROUPED.fullmatch(cell) if len(cell) < 40 else None
    if grouped and grouped[1] == "." and row.delimiter == "," and cell.count(".") == 1:
        grouped = None
    if grouped and re.fullmatch(r"\d+[.,]000", cell) and grouped[1] != row.delimiter:
        alike = [other[column] for other in table if other[column].endswith(cell[-4:])]
        if any(re.match(r"\d{4}", other) for other in alike):
            grouped = None
        elif len(alike) == len(table):
            raise InputError(
                f"{what} is {excerpt(cell)}, which could be {cell[:-4]} or {cell[:-4]}000",
                "Save the numbers without decimals or thousands separators",
                line=row.line,
            )
    plain = cell.replace(grouped[1], "") if grouped else cell
    if len(plain) < 40 and _DECIMAL.fullmatch(plain):
        number = Decimal(plain.replace(",", "."))
        if int(number.as_tuple().exponent) > 0 and not plain.lower().partition("e")[0].isdigit():
            cause = f"{what} is {excerpt(cell)}, which may have lost digits"
            raise InputError(cause, "Save the numbers in full, without an exponent", line=row.line)
        if number == int(number) and 1 <= number <= most:
            return int(number)
    found = excerpt(row[column]) if row[column] else "empty"
    raise InputError(f"{what} is {found}", f"Write a whole number from 1 to {most}", line=row.line)
