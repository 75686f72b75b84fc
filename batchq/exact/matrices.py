"""Collecting the rows of a transition matrix, which must come in order."""

import numpy as np
from scipy import sparse

from batchq.exact.expansion import Rows

_SMALL = 2**22  # entries of factors, which are kept even while they save nothing


class _MatrixBuilder:
    def __init__(self) -> None:
        self.size = 0
        self._rows = [np.zeros(0, int)]
        self._row_lengths = [np.zeros(0, int)]
        self._columns = [np.zeros(0, np.int32)]
        self._values = [np.zeros(0)]

    def add(self, rows: np.ndarray, lengths: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
        self._rows.append(rows)
        self._row_lengths.append(lengths)
        self._columns.append(columns)
        self._values.append(values)
        self.size += values.size

    def build(self, height: int, width: int) -> sparse.csr_array:
        lengths = np.zeros(height + 1, np.int32)
        lengths[np.concatenate(self._rows) + 1] = np.concatenate(self._row_lengths)
        row_starts = np.cumsum(lengths, dtype=np.int32)
        self._values = [np.concatenate(self._values)]  # which frees the parts
        self._columns = [np.concatenate(self._columns)]
        return sparse.csr_array((self._values[0], self._columns[0], row_starts), shape=(height, width))


class _FactorsBuilder:
    """The first factors of the rows lie along a diagonal, and the second ones one below the other."""

    def __init__(self) -> None:
        self._first = _MatrixBuilder()
        self._second = _MatrixBuilder()
        self._latest: sparse.csr_array | None = None
        self._inner_size = 0

    @property
    def size(self) -> int:
        return self._first.size + self._second.size

    def add(self, rows: np.ndarray, first: sparse.csr_array, second: sparse.csr_array) -> None:
        height = second.shape[0]
        if second is not self._latest:
            self._second.add(self._inner_size + np.arange(height), np.diff(second.indptr), second.indices, second.data)
            self._latest = second
            self._inner_size += height
        self._first.add(rows, np.diff(first.indptr), first.indices + (self._inner_size - height), first.data)

    def build(self, height: int, width: int) -> tuple[sparse.csr_array, sparse.csr_array]:
        return self._first.build(height, self._inner_size), self._second.build(self._inner_size, width)


class TransitionsBuilder:
    """The matrix, and its two factors for as long as those look like being smaller."""

    def __init__(self) -> None:
        self._matrix = _MatrixBuilder()
        self._factors: _FactorsBuilder | None = _FactorsBuilder()

    @property
    def size(self) -> int:
        return self._matrix.size

    def add(self, indices: np.ndarray, rows: Rows) -> None:
        self._matrix.add(indices, rows.lengths, rows.columns, rows.probabilities)
        if self._factors and rows.factors and self._factors.size <= self.size + _SMALL:
            self._factors.add(indices, *rows.factors)
        else:
            self._factors = None

    def build(self, height: int, width: int) -> sparse.csr_array:
        return self._matrix.build(height, width)

    def factors(self, height: int, width: int) -> tuple[sparse.csr_array, sparse.csr_array] | None:
        if self._factors is None or 2 * self._factors.size >= self.size:
            return None
        return self._factors.build(height, width)
