"""Regression: an interval for each prediction."""

import numpy as np

from cpmonitor.engine.ingest.batch import Batch
from cpmonitor.engine.ingest.coerce import Column, numbers
from cpmonitor.engine.tasks.task import Columns, Task


class Regression(Task):
    output_width = 3
    raw_width = 2
    issued_bytes = 16

    def read_labels(self, column: Column) -> np.ndarray:
        return numbers(column)

    def results(self, batch: Batch) -> Columns:
        return {"lower": batch.bounds[:, 0], "upper": batch.bounds[:, 1]}
