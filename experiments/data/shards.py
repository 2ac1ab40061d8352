"""The shapes of a prover's shards, generated or read from a file, and traces of random cells."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from flashkernels import gkr


class Table(NamedTuple):
    name: str
    preprocessed_width: int
    main_width: int
    height: int


def core_like() -> list[Table]:
    """34 tables of 1,700 columns and 374M cells. Three are empty, and the rest 32 to 1.45M tall."""
    tall, short = np.geomspace(1_450_000, 170_000, 13), np.geomspace(60_000, 32, 18)
    widths = np.resize([30, 45, 75, 40], 34)
    return _tables(widths, [*tall, *short, 0, 0, 0], 374e6, columns=1700)


def keccak_like() -> list[Table]:
    """One table of 2,640 x 114,048, and seven that bring the total to 374M cells."""
    rest = _tables([20, 240, 20, 5, 15, 630, 10], np.geomspace(470_000, 4800, 7), 73e6, columns=940)
    return [Table("permutation", 0, 2640, 114_048), *rest]


def compress_like() -> list[Table]:
    """8 tables of 326 columns and 89M cells."""
    heights = [*np.geomspace(1_090_000, 160_000, 7), 16]
    return _tables([12, 20, 12, 12, 24, 24, 210, 12], heights, 89e6, columns=326)


GENERATED = {"core": core_like, "keccak": keccak_like, "compress": compress_like}


def _tables(widths: Any, heights: Any, cells: float, columns: int) -> list[Table]:
    """The second table's height makes up the cells, and the last one's width the columns."""
    widths, heights = np.array(widths), np.array(heights)
    widths[-1] += columns - widths.sum()
    heights[1] += (cells - widths @ heights) / widths[1]
    fixed = widths // 4 * (np.arange(len(widths)) % 8 == 0)  # a few have preprocessed columns
    rows = np.column_stack([fixed, widths - fixed, 16 * np.round(heights / 16)]).astype(int)
    return [Table(f"table {i:02}", *row) for i, row in enumerate(rows.tolist())]


def load(layout: str) -> list[Table]:
    """A generated shape by name, or a JSON file's list of objects with the fields of `Table`.

    The list may stand under the key "chips". Of several such objects under "shards", FILE:NAME
    picks one by its "name". `preprocessed_width` may be left out.
    """
    if layout in GENERATED:
        return GENERATED[layout]()
    is_whole = ":" not in layout or Path(layout).expanduser().exists()
    path, wanted = (layout, None) if is_whole else layout.rsplit(":", 1)
    try:
        content = json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        shapes = ", ".join(GENERATED)
        raise ValueError(f"layout must be {shapes} or a JSON file: {error}") from None
    except ValueError as error:
        raise ValueError(f"{layout} is not JSON: {error}") from None
    if isinstance(content, dict) and (wanted is not None or "shards" in content):
        listed = content["shards"] if isinstance(content.get("shards"), list) else [content]
        named = {str(shard.get("name")): shard for shard in listed if isinstance(shard, dict)}
        if wanted not in named:
            raise ValueError(f"choose a shard: {' or '.join(f'{path}:{name}' for name in named)}")
        content = named[wanted]
    entries = content.get("chips") if isinstance(content, dict) else content
    if not isinstance(entries, list):
        raise ValueError(f'{layout} must hold one list of tables, bare or under the key "chips"')
    tables = [_checked(f"table {i + 1} of {layout}", entry) for i, entry in enumerate(entries)]
    names = [table.name for table in tables]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{layout} has more than one table named {repeated[0]!r}")
    if not any(table.height * (table.preprocessed_width + table.main_width) for table in tables):
        raise ValueError(f"{layout} has no cells")
    return tables


def _checked(label: str, entry: Any) -> Table:
    fields = {"preprocessed_width": 0, **entry} if isinstance(entry, dict) else {}
    if fields.keys() != set(Table._fields):
        raise ValueError(f"{label} must have the keys {', '.join(Table._fields)}, not {entry!r}")
    for key in Table._fields[1:]:
        size = fields[key]
        if type(size) not in (int, float) or size < 0 or size % 1 != 0:
            raise ValueError(
                f"{label} has {key} {size!r}, which is not a whole number of 0 or more"
            )
    return Table(str(fields["name"]), *(int(fields[key]) for key in Table._fields[1:]))


def shortened(tables: list[Table], share: float) -> list[Table]:
    """With this share of the rows, in multiples of 16."""
    if share == 1:
        return tables
    return [t._replace(height=16 * int(np.ceil(t.height * share / 16))) for t in tables]


def random_trace(tables: list[Table], generator: torch.Generator) -> gkr.JaggedTrace:
    """Uniform KoalaBear cells on the generator's device, with no padding."""
    layout: tuple[dict[str, gkr.Placement], ...] = ({}, {})
    end = 0
    for section, placed in enumerate(layout):
        for table in sorted(tables):
            if width := (table.preprocessed_width, table.main_width)[section]:
                placed[table.name] = gkr.Placement(end, width, table.height)
                end += width * table.height
    options: dict[str, Any] = {"generator": generator, "device": generator.device}
    cells = torch.randint(gkr.KOALABEAR.p, (end,), dtype=torch.int32, **options)
    return gkr.JaggedTrace.from_buffer(cells, layout[0], layout[1])
