"""SCALE-Sim layer tables: a name, then a convolution's seven sizes or a product's M, N and K, by position."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from cotensor.importers.spreadsheet import Row, is_number, read_rows, whole_number
from cotensor_world.campaign_file.document import decode
from cotensor_world.contract import Layer
from cotensor_world.errors import InputError, excerpt
from cotensor_world.network import STAND_IN, Network, assemble, check_layer_count, convolution_layer, product_layer
from cotensor_world.region import Convolution

MAX_TABLE_BYTES, MAX_SIZE = 1 << 20, 1 << 32
_CONVOLUTION = ("ifmap height", "ifmap width", "filter height", "filter width", "channels", "num filter", "strides")
_PRODUCT = ("M", "N", "K")
_FORMS = f"Write a name, then either {', '.join(_CONVOLUTION)}, or M, N, K"
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$)|//")  # but not a spreadsheet's #REF! or #N/A
_HEADING = re.compile(r"(?i)ifmap|filter|^[mnk]$")


def is_table(content: bytes) -> bool:
    """Whether one of the first lines is a table's header."""
    header = r"(?im)^[\W]{0,9}layer[\w ]{0,20}\W{1,20}(ifmap|m\W{1,20}n\W{1,20}k\b)"
    return re.search(header, decode(content[:4096])) is not None


def read_table(content: bytes) -> Network:
    header, rows = _layer_rows(decode(content))
    columns = _columns(header, rows[0])
    extra = 1 + len(columns)
    heading = header[extra].lower() if header else ""
    notes = [f"the table's layers are {STAND_IN}", *_order_notes(header, columns)]
    layers, rounded, sparse, depthwise = [], [], [], []
    for row in rows:
        name = row[0] or f"line {row.line}"
        sizes = [
            whole_number(row, column, rows, f"{what} (column {column + 1}) of {excerpt(name)}", MAX_SIZE)
            for column, what in enumerate(columns, 1)
        ]
        batch = 1
        if "batch" in heading and row[extra]:
            batch = whole_number(row, extra, rows, f"the batch of {excerpt(name)}", MAX_SIZE)
        elif "spars" in heading or (not heading and re.match(r"\d+:\d", row[extra])):
            sparse += [name] * (not re.fullmatch(r"(?:0?(\d+):0?\1(?::00)?)?", row[extra]))
        elif not heading and is_number(row[extra]):
            raise InputError(
                f"{excerpt(name)} has a number in column {extra + 1}, which no header names",
                "Head that column Batch or Sparsity, or remove any thousands separator in the row",
                line=row.line,
            )
        try:
            layers.append(_product(name, batch, *sizes) if columns is _PRODUCT else _convolution(name, batch, *sizes))
        except InputError as error:
            raise InputError(f"{excerpt(name)}: {error.cause}", error.remedy, line=row.line) from None
        if columns is _CONVOLUTION:
            rounded += [name] * any((sizes[axis] - sizes[2 + axis]) % sizes[6] for axis in (0, 1))
            depthwise += [name] * _is_depthwise(name)
    remarks = {
        "output sizes are rounded down, as in ONNX; SCALE-Sim rounds up, and so counts more work in": rounded,
        "sparsity is ignored, and the work counted as dense, in": sparse,
        "'DP' in a name means depthwise, as in SCALE-Sim: each channel has its own filters in": depthwise,
    }
    return assemble(layers, [*notes, *(f"{remark} {_listed(names)}" for remark, names in remarks.items() if names)])


def _layer_rows(text: str) -> tuple[Row | None, list[Row]]:
    """The header, if there is one, and the rows that are not titles, comments, totals or the header again."""
    header: Row | None = None
    rows: list[Row] = []
    margin = 0
    for row in read_rows(text):
        if not rows and _is_header(row):
            margin = next((at for at, cell in enumerate(row.cells[:-3]) if _is_name(cell)), 0)
            header = replace(row, cells=row.cells[margin:])
            if any(map(_HEADING.search, row.cells[: margin + 1])) or (not header[0] and _is_name(header.cells[-1])):
                raise InputError("the table does not start with a column of names", _FORMS, line=row.line)
            continue
        if _COMMENT.match(row[0]):
            continue
        cells = [_COMMENT.split(cell)[0].strip() for cell in row.cells[margin + 1 :]]
        row = replace(row, cells=(row[margin], *cells))
        is_title = not any(cells) or (header is None and not rows and sum(map(is_number, cells)) < 3)
        is_total = re.fullmatch(r"(?i)(grand )?totals?:?", row[0])
        if is_title and re.search(r"(\s+\d+){3}$", row[0][-200:]):
            raise InputError("this row's sizes are all in its first cell", "Separate them with commas", line=row.line)
        if not (is_title or is_total or (header and row.cells[1:] == header.cells[1:])):
            rows.append(row)
            try:
                check_layer_count(len(rows))
            except InputError as error:
                error.line = row.line
                raise
    if not rows:
        raise InputError("the table has no layers", _FORMS, line=header.line if header else 1)
    return header, rows


def _columns(header: Row | None, first: Row) -> tuple[str, ...]:
    """The table's form: by its header, or failing that by the number of sizes in its first layer."""
    if header and {cell.upper() for cell in header.cells[1:4]} == set(_PRODUCT):
        return _PRODUCT
    if header and any(re.search("(?i)ifmap|filter", cell) for cell in header.cells):
        if len(header.cells) <= len(_CONVOLUTION):
            raise InputError(f"the header has only {len(header.cells)} columns", _FORMS, line=header.line)
        return _CONVOLUTION
    count = len(list(takewhile(is_number, first.cells[1:])))
    if count != len(_PRODUCT) and count < len(_CONVOLUTION):
        raise InputError(f"{excerpt(first[0])} is followed by {count} sizes", _FORMS, line=first.line)
    return _PRODUCT if count == len(_PRODUCT) else _CONVOLUTION


def _is_header(row: Row) -> bool:
    words = [cell for cell in row.cells if cell]
    known = sum(bool(_HEADING.search(cell)) for cell in words) > 1
    return len(words) > 2 and not any(map(is_number, words)) and (known or (_is_name(row[0]) and len(words) > 3))


def _is_name(heading: str) -> bool:
    return re.fullmatch(r"(?i)\W*(layers?|name)([\W_]*name)?", heading) is not None


def _order_notes(header: Row | None, columns: Sequence[str]) -> Iterator[str]:
    def key(name: str) -> str:
        return re.sub(r"[\W_]|s$", "", name.lower())

    written, expected = [key(cell) for cell in header.cells[1:]] if header else [], [key(name) for name in columns]
    if set(written) >= set(expected) and written[: len(expected)] != expected:
        yield f"the header is in another order, but columns count by position, as in SCALE-Sim: {', '.join(columns)}"


def _is_depthwise(name: str) -> bool:
    return "DP" in name


def _product(name: str, batch: int, *sizes: int) -> Layer:
    m, n, k = sizes
    return product_layer(name, (batch, m, k) if batch > 1 else (m, k), (k, n))


def _convolution(name: str, batch: int, *sizes: int) -> Layer:
    height, width, filter_height, filter_width, channels, count, stride = sizes
    if filter_height > height or filter_width > width:
        raise InputError(
            f"the {filter_height}×{filter_width} filter is larger than the {height}×{width} input",
            "Include the padding in the input's size, and check the order of the columns",
        )
    groups = channels if _is_depthwise(name) else 1
    filters = (count * groups, channels // groups, filter_height, filter_width)
    convolution = Convolution(stride=(stride, stride), groups=groups)
    return convolution_layer(name, (batch, channels, height, width), filters, convolution)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(excerpt, names[:3])) + f" and {len(names) - 3} more" * (len(names) > 3)
