"""Copy the fields that `--include` names into a JSON object per record."""

import json
import re
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from farpoint.connectors.formats.record_group import RecordGroup

# Texts without these can be copied verbatim into a line of strict JSON.
_NEEDS_CONVERSION = re.compile(rb"[^ -~]|\\u|NaN|Infinity|^$")


def read_included_fields(group: RecordGroup, names: Sequence[str]) -> NDArray[np.object_]:
    """Return each record's object as a string. A field that a record lacks is null."""
    objects = np.full(group.row_count, "{", object)
    for index, name in enumerate(names):
        texts, codes = group.get_texts(name)
        converter = _convert_text if _may_need_conversion(texts) else bytes.decode
        objects += "," * bool(index) + msgspec.json.encode(name).decode() + ":"
        objects += np.array(list(map(converter, texts)), object)[codes]
    objects += "}"
    return objects


def _may_need_conversion(texts: list[bytes]) -> bool:
    return not all(texts) or bool(_NEEDS_CONVERSION.search(b"".join(texts)))


def _convert_text(text: bytes) -> str:
    if not _NEEDS_CONVERSION.search(text):
        return text.decode()
    value = json.loads(
        text.decode(errors="replace") or "null",
        parse_float=msgspec.Raw,
        parse_int=msgspec.Raw,
        parse_constant=lambda _: None,
    )
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:  # an unpaired surrogate
        return "null"
