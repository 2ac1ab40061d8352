"""How a kernel tells the host of a bad batch, with no wait on either side."""

from functools import cache

import torch

from flashkernels.jagged.bags.slots import tables_in
from flashkernels.jagged.bags.uploads import is_capturing

BAD_ID, BAD_LENGTHS = 1, 2


class Faults:
    """Host memory that a kernel writes directly.

    It has a row [kind, id, the table's rows] for each slot, and then one for each slot's inverse
    indices. Before them comes a row whose first entry says whether any has been written.
    """

    def __init__(self, description: str, device: torch.device) -> None:
        self._description, self._device = description, device
        slots = _slot_count(description)
        self.cells = torch.zeros(
            1 + 2 * slots, 3, dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda"
        )
        self._cells = self.cells.numpy()

    def raise_any(self) -> None:
        """Raise the first slot's fault as a ValueError, and forget them all."""
        if not self._cells[0, 0] or is_capturing(self._device):
            return
        if self._device.type == "cuda":  # the kernel may still be writing
            torch.cuda.synchronize(self._device)
        number = int(self._cells[1:, 0].astype(bool).argmax())
        kind, value, rows = self._cells[1 + number].tolist()
        self._cells[:] = 0
        slots = [(key, table.name) for table in tables_in(self._description) for key in table.keys]
        key, table = slots[number % len(slots)]
        if kind == BAD_LENGTHS:
            raise ValueError(
                f"the lengths of {key!r} do not fit the batch's values: call validate() on it"
            )
        if number >= len(slots):
            raise ValueError(f"the inverse index {value} of {key!r} is outside its {rows} rows")
        raise ValueError(
            f"the id {value} of the key {key!r} is outside the {rows} rows of the table {table!r}"
        )


@cache
def _slot_count(description: str) -> int:
    return sum(len(table.keys) for table in tables_in(description))


@cache
def unreported(description: str, device: torch.device) -> Faults:
    """Those of earlier launches on a GPU. They are never freed, since a kernel may yet write."""
    return Faults(description, device)


def raise_unreported(description: str, device: torch.device) -> None:
    unreported(description, device).raise_any()
