"""A column whose rows have named parts: a frame, a dict of columns, or a struct."""

from typing import Any


class Fields:
    def __init__(self, columns: dict[str, Any], size: int, is_frame: bool = False) -> None:
        self.columns = columns
        self._is_frame = is_frame
        self._size = size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, rows: int | slice) -> Any:
        if not isinstance(rows, slice):
            return self[rows : rows + 1].tolist()[0]
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Fields(columns, len(range(self._size)[rows]), self._is_frame)

    @property
    def lone(self) -> Any:
        """A frame of one column stands for that column, as an array of shape (n, 1) does. Otherwise None."""
        return next(iter(self.columns.values())) if self._is_frame and len(self.columns) == 1 else None

    def tolist(self) -> list[dict[str, Any] | None]:
        """A row that has no part is None."""
        columns = [column if isinstance(column, list) else column.tolist() for column in self.columns.values()]
        rows = zip(*columns, strict=True) if columns else [()] * self._size
        return [
            dict(zip(self.columns, row, strict=True)) if any(part is not None for part in row) else None for row in rows
        ]
