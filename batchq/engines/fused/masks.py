"""Masks in the form that x86 processors want.

AVX2 has no mask registers. LLVM would pack each mask into 16 bits a lane and unpack it for each use, which is a sixth
of a step. So a mask is kept as *words*, int32s that are 0 or -1, behind an empty instruction that LLVM cannot see into.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from batchq.engines.fused.ir import BOOL, INT32, INT64, Builder, InstructionSet, Operand, Vector

WORDS_IN_A_REGISTER = {"avx512": 16, "avx2": 8}


class MaskBuilder(Builder):
    def __init__(self, lanes: int, groups: int = 1, instructions: InstructionSet = "other") -> None:
        super().__init__(lanes, groups, instructions)
        self._words: dict[Vector, Vector] = {}
        self._for_64_bits: dict[Vector, Callable[[], Vector]] = {}
        """A cheaper way to a mask for 64-bit values than widening its words."""
        self._for_32_bits: dict[Vector, Vector] = {}

    @property
    def _fills_a_register(self) -> bool:
        return self.lanes == WORDS_IN_A_REGISTER.get(self.instructions)

    @property
    def _keeps_words(self) -> bool:
        return self.instructions == "avx2" and self._fills_a_register

    def _hidden(self, x: Vector) -> Vector:
        """The same vector, of which LLVM then knows nothing."""

        def hide(name: str, llvm_type: str) -> str:
            return self.pure(f'call {llvm_type} asm "", "=v,0"({llvm_type} {name}) memory(none) nounwind willreturn')

        if x.dtype == INT32:
            return Vector(hide(x.name, self.type(INT32)), INT32)
        low, high = (self.shuffle(x.name, "poison", "<8 x i64>", first + np.arange(4)) for first in (0, 4))
        return Vector(self.shuffle(hide(low, "<4 x i64>"), hide(high, "<4 x i64>"), "<4 x i64>", np.arange(8)), INT64)

    def mask_of(self, words: Vector) -> Vector:
        return self._sign_of(self._hidden(words) if self._fills_a_register else words)

    def _sign_of(self, words: Vector) -> Vector:
        mask = Builder.compare(self, "slt", words, 0)
        if self._keeps_words:
            self._words[mask] = words
        return mask

    def words_of(self, mask: Vector) -> Vector:
        return self._words.get(mask) or Builder.cast(self, "sext", mask, INT32)

    def compare(self, predicate: str, x: Vector, y: Operand) -> Vector:
        plain = super().compare(predicate, x, y)
        if not self._keeps_words or x.dtype.itemsize < 4:
            return plain
        if x.dtype.itemsize == 8:
            halves = self.pure(f"bitcast {self.typed(Builder.cast(self, 'sext', plain, INT64))} to <16 x i32>")
            mask = self.mask_of(Vector(self.shuffle(halves, "poison", "<16 x i32>", 2 * np.arange(8)), INT32))
            self._for_64_bits[mask] = lambda: plain
            return mask

        mask = self.mask_of(self.words_of(plain))
        self._for_32_bits[mask] = plain
        constant = self._as_vector(y, x.dtype).literal
        if predicate == "eq" and constant is not None:  # as a rule, one index is compared with several numbers

            def compare_widened() -> Vector:
                return Builder.compare(
                    self, "eq", self._hidden(Builder.cast(self, "zext", x, INT64)), int(constant) % 2**32
                )

            self._for_64_bits[mask] = compare_widened
        return mask

    def op(self, opcode: str, x: Vector, y: Operand) -> Vector:
        y = self._as_vector(y, x.dtype)
        if x not in self._words and y not in self._words:
            return super().op(opcode, x, y)
        mask = self._sign_of(Builder.op(self, opcode, self.words_of(x), self.words_of(y)))
        if all(operand in self._for_64_bits or operand.literal for operand in (x, y)):

            def combine_wide() -> Vector:
                x_wide, y_wide = (self._hidden(Builder.cast(self, "sext", self._wide(z), INT64)) for z in (x, y))
                return Builder.compare(self, "slt", Builder.op(self, opcode, x_wide, y_wide), 0)

            self._for_64_bits[mask] = combine_wide
        return mask

    def _wide(self, mask: Vector) -> Vector:
        if mask in self._for_64_bits:
            return self.cached(("wide", mask), self._for_64_bits[mask])
        if mask in self._words:
            return Builder.compare(self, "slt", Builder.cast(self, "sext", self._words[mask], INT64), 0)
        return mask

    def select(self, mask: Vector, yes: Operand, no: Vector) -> Vector:
        if no.dtype == BOOL and mask in self._words:
            words = [self.words_of(self._as_vector(case, BOOL)) for case in (yes, no)]
            return self._sign_of(super().select(mask, *words))
        return super().select(
            self._wide(mask) if no.dtype.itemsize == 8 else self._for_32_bits.get(mask, mask), yes, no
        )

    def cast(self, opcode: str, x: Vector, dtype: DTypeLike) -> Vector:
        dtype = np.dtype(dtype)
        if x not in self._words or dtype.itemsize < 4 or opcode not in ("zext", "uitofp"):
            return super().cast(opcode, x, dtype)
        ones = Builder.op(self, "sub", self.constant(0, INT32), self._words[x])
        if dtype.kind == "f":
            return super().cast("sitofp", ones, dtype)
        return Vector(ones.name, dtype) if dtype.itemsize == 4 else super().cast("zext", ones, dtype)
