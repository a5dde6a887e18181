"""Recognize numbers with units, such as `20.1 °C` or `$5`, and convert between units."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

from farpoint.connectors.parsing.number_parser import parse_candidates


class _Unit(NamedTuple):
    """A value in this unit equals `value * scale + offset` in `base`."""

    base: str
    scale: Fraction = Fraction(1)
    offset: Fraction = Fraction(0)


_CURRENCIES = "$€£¥₹"
_SUFFIXED = re.compile(r"(.*\d) *((?:[^\W\d_]|[%‰°$€£¥₹])[^\s,;]{0,11})")
_PREFIXED = re.compile(rf"(-?)([{_CURRENCIES}]) ?(-?\d.*)")
_EXPONENT_BY_PREFIX = {"n": -9, "μ": -6, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12}
_SI_UNITS = "A B B/s b b/s bit bit/s bps g Hz J L l m N Pa bar V VA var W Wh Ah Ω"
_INCONVERTIBLE_UNITS = (
    "% %H %RH ‰ ° deg rad dB dBA dBm ppm ppb rpm RPM bpm fps lx lux Nm pH m2 m3 m3/h l/min L/min "
    "μg/m3 mg/m3 mg/L mg/dL W/m2 m/s2 req/s ops/s io/s p/s USD EUR GBP CHF"
)
_SCALES_BY_BASE = {
    "s": "ns=1e-9 μs=1e-6 us=1e-6 ms=1e-3 s=1 sec=1 min=60 mins=60 h=3600 hour=3600 hours=3600 "
    "day=86400 days=86400 week=604800 weeks=604800",
    "B": "KB=1000",
    "B/s": "KB/s=1000",
    "m": "cm=0.01 in=0.0254 ft=0.3048 mi=1609.344",
    "g": "lb=453.59237 lbs=453.59237 oz=28.349523125",
    "Pa": "hPa=100 bar=1e5 mbar=100 psi=6894.757293168 mmHg=133.322387415 inHg=3386.389",
    "m/s": "m/s=1 mm/s=1e-3 km/h=5/18 mph=0.44704 kn=463/900",
}


def _iter_units() -> Iterator[tuple[str, _Unit]]:
    for base in _SI_UNITS.split():
        for prefix, exponent in _EXPONENT_BY_PREFIX.items():
            yield prefix + base, _Unit(base, Fraction(10) ** exponent)
    for base in ("B", "B/s"):
        for exponent, prefix in enumerate(("Ki", "Mi", "Gi", "Ti"), 1):
            yield prefix + base, _Unit(base, Fraction(1024**exponent))
    for base, definitions in _SCALES_BY_BASE.items():
        for name, scale in (definition.split("=") for definition in definitions.split()):
            yield name, _Unit(base, Fraction(scale))
    for name in (*_INCONVERTIBLE_UNITS.split(), *_CURRENCIES, "°C"):
        yield name, _Unit(name)
    yield "°F", _Unit("°C", Fraction(5, 9), Fraction(-160, 9))
    yield "K", _Unit("°C", offset=Fraction("-273.15"))


_UNITS = dict(_iter_units())


def split_quantity(text: str) -> tuple[str, str | None]:
    """Return the number and the unit of `text`, or `text` and None. The unit may be unknown.

    >>> split_quantity("20,1 °C"), split_quantity("-$5"), split_quantity("1e3")
    (('20,1', '°C'), ('-5', '$'), ('1e3', None))
    """
    if text[:1].isalpha() or (text[-1:].isdecimal() and parse_candidates(text)):
        return text, None
    normalized = unicodedata.normalize("NFKC", text.replace("º", "°")).strip()
    if match := _PREFIXED.fullmatch(normalized):
        number, unit = match[1] + match[3], match[2]
    elif match := _SUFFIXED.fullmatch(normalized):
        number, unit = match.groups()
    else:
        return text, None
    return (number, unit) if parse_candidates(number) else (text, None)


def count_units(texts: Iterable[str]) -> Counter[str]:
    """Count the units in `texts`, known or not. Codes such as `12A` and `3rd` have no unit."""
    counts: Counter[str] = Counter()
    for text in texts:
        number, unit = split_quantity(text)
        if unit is None:
            continue
        may_be_code = text.isalnum() and number.isdecimal()
        if not may_be_code or (unit in _UNITS and (len(unit) > 1 or unit in "smW")):
            counts[unit] += 1
    return counts


def infer_unit(texts: list[str]) -> str | None:
    """Return the most common unit, if at least half of `texts` are convertible to it."""
    counts = count_units(texts)
    unit = max(counts, key=counts.__getitem__, default="")
    convertible_count = sum(count for name, count in counts.items() if is_convertible(name, unit))
    return unit if convertible_count and 2 * convertible_count >= len(texts) else None


def is_convertible(unit: str | None, target_unit: str) -> bool:
    source, target = _UNITS.get(unit or ""), _UNITS.get(target_unit)
    return source is not None and target is not None and source.base == target.base


def convert_unit(value: float, unit: str, target_unit: str) -> float:
    """Convert `value`, rounding once. Raise ValueError if the units are not convertible."""
    if not is_convertible(unit, target_unit):
        raise ValueError(f"the unit {unit} cannot be converted to {target_unit}")
    source, target = _UNITS[unit], _UNITS[target_unit]
    base_value = Fraction(repr(value)) * source.scale + source.offset
    try:
        return float((base_value - target.offset) / target.scale)
    except OverflowError:
        raise ValueError(f"{value:g} {unit} is not a finite number of {target_unit}") from None
