"""Reading a CSV of the policies that won on real hardware."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from decimal import Decimal

from kernelviz.errors import KernelvizError, simplified, whole_number
from kernelviz.files import MIB, PathLike, read_text
from kernelviz.grid.bloom import Size
from kernelviz.grid.choices import policy_name

_COLUMNS = (("m",), ("n",), ("k",), ("winner", "bestpolicy", "policy", "split"))
_TITLE_LINES = 50


def read_winners(path: PathLike) -> dict[Size, set[str]]:
    """Every policy that the file names for each size."""
    text = read_text(path, "CSV of winners", 8 * MIB)
    winners: dict[Size, set[str]] = {}
    for line, (m, n, k, policy) in _records(text, path):
        try:
            size = _dimension("m", m), _dimension("n", n), _dimension("k", k)
            winners.setdefault(size, set()).add(policy_name(policy))
        except KernelvizError as error:
            raise KernelvizError(f"{path}, line {line}: {error}") from None
    if not winners:
        raise KernelvizError(f"{path} has no rows under its header. Add one row for each measured size.")
    return winners


def _records(text: str, path: PathLike) -> Iterator[tuple[int, list[str]]]:
    """The line number and the four cells of each row under the header."""
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        columns = None
        try:
            for row in reader:
                if columns is None:
                    columns, header = _header(row, path), [simplified(cell) for cell in row]
                    if columns is None and reader.line_num > _TITLE_LINES:
                        break
                elif _holds_data(row, header):
                    if any(cell.strip() for cell in row[len(header) :]):
                        raise KernelvizError(
                            f"{path}, line {reader.line_num} has more cells than the header. "
                            "Write sizes without thousands separators."
                        )
                    yield reader.line_num, [row[at].strip() if at < len(row) else "" for at in columns]
        except csv.Error as error:
            raise KernelvizError(f"{path}, line {reader.line_num} is not valid CSV: {error}.") from error
        if columns is not None:
            return
    raise KernelvizError(f"{path} needs a header row with the columns m, n, k and policy.")


def _header(row: list[str], path: PathLike) -> list[int] | None:
    """Where the four columns are, if this row is the header."""
    cells = [simplified(cell) for cell in row]
    found = [next((name for name in names if name in cells), "") for names in _COLUMNS]
    if not all(found):
        return None
    for name in found:
        if cells.count(name) > 1:
            raise KernelvizError(f"{path} has more than one column named {name}. Keep one.")
    return [cells.index(name) for name in found]


def _holds_data(row: list[str], header: list[str]) -> bool:
    """False for a blank row, a comment, and the header again where two files were joined."""
    cells = [simplified(cell) for cell in row]
    is_comment = any(cells) and row[0].startswith("#") and len(row) < len(header)
    return any(cells) and not is_comment and cells != header


def _dimension(name: str, cell: str) -> int:
    # "4.000" and "4,000" are refused: each is four in one country and four thousand in another.
    if not re.fullmatch(r"\+?[0-9]{1,18}([.,]00?|(\.[0-9]{1,18})?[eE]\+?[0-9]{1,2})?", cell):
        raise KernelvizError(f"{name} is {cell!r:.100}. Write a whole number in plain digits, such as 4096.")
    number = Decimal(cell.replace(",", "."))
    # A spreadsheet shows 4096 as 4.10E+03. Such a cell is exact only if it gives every digit.
    if int(number.as_tuple().exponent) > 0 or number != int(number):
        raise KernelvizError(
            f"{name} is {cell}, which may be rounded. Write it in plain digits, such as 4096."
        )
    return whole_number(name, int(number))
