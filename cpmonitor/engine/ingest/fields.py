"""A column whose rows have named parts: a frame, a dict of columns, or a struct."""

from typing import Any


class Fields:
    def __init__(self, columns: dict[str, Any], size: int) -> None:
        self.columns = columns
        self._size = size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, rows: int | slice) -> Any:
        if not isinstance(rows, slice):
            return self[rows : rows + 1].tolist()[0]
        return Fields({name: column[rows] for name, column in self.columns.items()}, len(range(self._size)[rows]))

    def tolist(self) -> list[dict[str, Any] | None]:
        """A row that has no part is None."""
        columns = [column if isinstance(column, list) else column.tolist() for column in self.columns.values()]
        rows = zip(*columns, strict=True) if columns else [()] * self._size
        return [
            dict(zip(self.columns, row, strict=True)) if any(part is not None for part in row) else None for row in rows
        ]
