"""The conditions of `--where`."""

import math
import operator
import re
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from farpoint.engine.arrays import Floats
from farpoint.engine.errors import FarpointError

_CONDITION = re.compile(r"(.+?)(!=|<=|>=|==?|<|>)(.*)", re.DOTALL)
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Condition(NamedTuple):
    """A test of one field. A missing value equals only the empty text, and is not ordered."""

    field: str
    comparison: str  # "=", "!=" or a key of _ORDERINGS
    operands: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `FIELD=A,B`, `FIELD!=A`, `FIELD>1` and the like.

        >>> Condition.parse("name = cpu, mem")
        Condition(field='name', comparison='=', operands=('cpu', 'mem'))
        """
        if not (match := _CONDITION.fullmatch(text.strip())):
            raise FarpointError(
                f"where={text!r} is not a condition. Write FIELD=A,B or FIELD!=A or FIELD>1."
            )
        field, comparison, operand = (part.strip() for part in match.groups())
        if comparison in _ORDERINGS and math.isnan(_to_number(operand)):
            raise FarpointError(f"where={text!r} compares with {operand!r}. Pass one number.")
        operands = tuple(part.strip() for part in operand.split(","))
        return cls(field, comparison.replace("==", "="), operands)

    def match_numbers(self, numbers: Floats) -> NDArray[np.bool_]:
        """Test `numbers`, in which NaN is a missing value."""
        operands = list(map(_to_number, self.operands))
        if self.comparison in _ORDERINGS:
            return np.asarray(_ORDERINGS[self.comparison](numbers, operands[0]))
        is_equal = np.isin(numbers, operands) | (np.isnan(numbers) & ("" in self.operands))
        return np.asarray(is_equal ^ (self.comparison == "!="))

    def match_texts(self, texts: Iterable[str | None]) -> NDArray[np.bool_]:
        """Test `texts`. Equality is of the text, so `007` and `7` differ, as they do in keys."""
        stripped = [(text or "").strip() for text in texts]
        if self.comparison in _ORDERINGS:
            return self.match_numbers(np.array(list(map(_to_number, stripped))))
        is_equal = np.array([text in self.operands for text in stripped], np.bool_)
        return np.asarray(is_equal ^ (self.comparison == "!="))


def _to_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
