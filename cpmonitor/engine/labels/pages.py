"""What waiting predictions carry, in pages that a saved state shares until they are next written.

With many classes this is most of a monitor's memory. In pages it grows without being copied, and neither a checkpoint
nor a restart needs room for it twice.
"""

from typing import Annotated, Any

import numpy as np

from cpmonitor.conformal.compiled.jit import inline
from cpmonitor.conformal.compiled.structs import FloatRows, Struct, Structs
from cpmonitor.conformal.window.ring import lengthened

_PAGE_BYTES = 1 << 20


class Page(Struct):
    numbers: FloatRows  # a prediction's outputs, and then its features
    issued: Annotated[np.ndarray, np.uint8, 2]  # see `Batch.issued`
    shared: bool

    def __init__(self, numbers: np.ndarray, issued: np.ndarray, shared: bool = False) -> None:
        self.numbers = numbers
        self.issued = issued
        self.shared = shared


class Pages(Struct):
    """Slot s is row `s % rows` of page `s // rows`."""

    pages: Structs[Page]
    rows: int

    def __init__(self, numbers: int, issued_bytes: int) -> None:
        self._widths = numbers, issued_bytes
        self.row_bytes = 8 * numbers + issued_bytes
        self.rows = page_rows(self.row_bytes)
        self.pages = Structs([])

    def reserve(self, slots: int) -> None:
        if (missing := -(-slots // self.rows) - len(self.pages)) > 0:
            numbers, issued_bytes = self._widths
            new = (
                Page(np.zeros((self.rows, numbers)), np.zeros((self.rows, issued_bytes), np.uint8))
                for _ in range(missing)
            )
            self.pages = Structs([*self.pages, *new])

    def own(self, slot: int) -> None:
        """Make a slot's page safe to write."""
        page = self.pages[slot // self.rows]
        self.pages[slot // self.rows] = Page(lengthened(page.numbers, self.rows), lengthened(page.issued, self.rows))

    def state(self, slots: int) -> list[dict[str, Any]]:
        """The pages of so many slots. The last is cut short."""
        saved = []
        for first in range(0, slots, self.rows):
            page = self.pages[first // self.rows]
            page.shared = True
            saved.append({"numbers": page.numbers[: slots - first], "issued": page.issued[: slots - first]})
        return saved

    def restore(self, saved: list[dict[str, Any]]) -> None:
        if len(saved) > 1:
            self.rows = len(saved[0]["numbers"])
        elif saved:
            self.rows = max(self.rows, len(saved[0]["numbers"]))
        self.pages = Structs(Page(page["numbers"], page["issued"], shared=True) for page in saved)


def page_rows(row_bytes: int) -> int:
    return _PAGE_BYTES // row_bytes + 1


@inline
def page_of(pages: Pages, slot: int) -> tuple[Page, int]:
    """A slot's page, and its row there."""
    return pages.pages[slot // pages.rows], slot % pages.rows
