"""Select an input's feature columns and its key column."""

import re
import unicodedata
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Literal, NamedTuple

from farpoint.connectors.columns.role_inference import (
    CALENDAR_ROLE,
    infer_role,
    is_timestamp,
    order_latitude_first,
)
from farpoint.connectors.parsing.datetime_parser import DateOrder, split_unit
from farpoint.connectors.parsing.missing_values import MissingValueMarkers
from farpoint.connectors.parsing.number_parser import is_non_numeric_text, parse_candidates
from farpoint.connectors.parsing.units import count_units
from farpoint.connectors.text import format_names
from farpoint.engine.config.settings import MAX_COLUMNS
from farpoint.engine.errors import FarpointError

MESSAGE_KEY = "@key"
NO_KEY = "none"
SAMPLE_SIZE = 100  # the number of leading records used to infer an input's columns
TEXT_SUFFIX = ":text"  # a column name suffix that forces the column to be read as text
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE_OR_TIME = re.compile(
    rf"\b(\d\d?:\d\d\b|\d{{4}}[-/.]\d\d?[-/.]\d|\d\d?[-/]\d\d?[-/]\d\d|\d\d?\.\d\d?\.\d\d(\d\d)?\b"
    rf"|\d\d?[-. ]{{1,2}}{_MONTH}\b|{_MONTH}[-. ]{{1,2}}\d)",
    re.IGNORECASE,
)
_SHORT_BASE64 = re.compile(r"(?=.{4,24}$)([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?")
_UNLIKE_WORD = re.compile(r"[a-z][A-Z]|[A-Z]{2}[a-z]|\+")

type TextRule = Literal["named", "categories", "only"]
"""Which text columns are features: named ones, also inferred categories, or only text columns."""
_EXCLUSION_REASONS: dict[TextRule, str] = {
    "named": "mostly non-numeric in the first records",
    "categories": "neither numeric nor categorical in the first records",
    "only": "mostly not text in the first records",
}


class ColumnOptions(NamedTuple):
    """The user's options for reading an input's columns."""

    columns: Sequence[str] | None = None
    key: tuple[str, ...] = ()  # several names form a composite key; see `split_key`
    text_rule: TextRule = "named"
    time: Sequence[str] = ()  # one column, or a date and a time of day
    label: str | None = None
    missing: Sequence[str] = ()
    date_order: DateOrder | None = None
    sample_size: int = SAMPLE_SIZE
    where: tuple[str, ...] = ()  # see conditions.py
    explode: str | None = None
    include: tuple[str, ...] = ()
    format: str | None = None
    on_missing: Literal["fill", "reject"] | None = None
    timezone: str | None = None
    allows_column_sets: bool = True  # if false, every record has the same columns

    @property
    def fills_missing_values(self) -> bool:
        return self.on_missing == "fill" or (self.on_missing is None and self.columns is None)

    @property
    def time_unit(self) -> float | None:
        return split_unit(self.time[0])[1] if self.time else None

    @property
    def metadata_columns(self) -> list[tuple[str, str]]:
        """The (option name, column name) pairs of the time and label columns."""
        label = [] if self.label is None else [("label", self.label)]
        return [*(("time", split_unit(name)[0]) for name in self.time), *label]


class ColumnSample(NamedTuple):
    """An input's columns, as observed in its first records."""

    names: Sequence[str]
    numeric_columns: Collection[str]  # numeric in at least half of the records
    get_texts: Callable[[str], Sequence[str]]  # returns a column's values as text, except lists

    def is_text(self, name: str) -> bool:
        texts = [] if name in self.numeric_columns else self.get_texts(name)[:SAMPLE_SIZE]
        return sum(map(is_non_numeric_text, texts)) > sum(map(bool, map(parse_candidates, texts)))

    def is_category(self, name: str) -> bool:
        """Return whether the column is text with repeated values that are not dates or times.

        IDs never match and timestamps match only nearby records, so neither is a useful feature.
        """
        if not self.is_text(name):
            return False
        texts = list(filter(None, self.get_texts(name)[:SAMPLE_SIZE]))
        timestamp_count = sum(map(bool, map(_DATE_OR_TIME.search, texts)))
        return 2 * len(set(texts)) <= len(texts) and 2 * timestamp_count < len(texts)


class SelectedColumns(NamedTuple):
    """The selected columns, with names as they appear in the input."""

    numeric_columns: list[str]
    text_columns: list[str]  # ends with the metadata columns
    key: str | None  # the first key column
    excluded_columns: list[str]  # by the default selection
    warnings: tuple[str, ...] = ()  # the reasons for the exclusions

    @property
    def columns(self) -> list[str]:
        return self.numeric_columns + self.text_columns


def select_columns(sample: ColumnSample, options: ColumnOptions) -> SelectedColumns:
    """Resolve the user's column names. By default, select the numeric columns with no role."""
    key_columns = resolve_key_columns(sample.names, options.key)
    metadata_names = [
        resolve_name(sample.names, name, option_name)
        for option_name, name in options.metadata_columns
    ]
    if options.columns is None:
        candidate_names = [
            name for name in sample.names if name not in (*key_columns, *metadata_names)
        ]
        keys = list(zip(*map(sample.get_texts, key_columns), strict=False))
        selected = _select_by_default(sample._replace(names=candidate_names), options, keys)
    else:
        selected = _select_by_name(sample, options.columns, options.text_rule)
    for key in set(key_columns).intersection(selected.columns):
        raise FarpointError(f"key={key!r} is also in columns. Remove it from --columns.")
    for (option_name, _), name in zip(options.metadata_columns, metadata_names, strict=True):
        if [*key_columns, *selected.columns, *metadata_names].count(name) > 1:
            raise FarpointError(
                f"{option_name}={name!r} is also used by another option. Use each column only once."
            )
    return selected._replace(
        text_columns=selected.text_columns + metadata_names, key=next(iter(key_columns), None)
    )


def _select_by_name(
    sample: ColumnSample, columns: Sequence[str], text_rule: TextRule
) -> SelectedColumns:
    numeric_names: list[str] = []
    text_names: list[str] = []
    for column_spec in columns:
        requested_name = (
            column_spec if column_spec in sample.names else column_spec.removesuffix(TEXT_SUFFIX)
        )
        name = resolve_name(sample.names, requested_name, "columns")
        is_text = requested_name != column_spec or text_rule == "only"
        if not is_text and (is_text := sample.is_text(name)):
            _reject_encoded_numbers(name, sample.get_texts(name)[:SAMPLE_SIZE])
        (text_names if is_text else numeric_names).append(name)
    if len({*numeric_names, *text_names}) < len(columns):
        raise FarpointError(
            f"columns={','.join(columns)!r} has a duplicate name. List each column once."
        )
    return SelectedColumns(numeric_names, text_names, None, [])


def _reject_encoded_numbers(name: str, texts: Sequence[str]) -> None:
    """Raise FarpointError if a text column appears to hold numbers that cannot be parsed."""
    texts = list(filter(is_non_numeric_text, texts))
    units = count_units(text for text in texts if not _DATE_OR_TIME.search(text))
    if 2 * units.total() > len(texts):
        problem = f"numbers with units ({format_names(list(units))}). Remove the units"
    elif _is_base64(texts):
        problem = (
            "base64, which may encode decimals. Write them as numbers "
            "(in Debezium, set decimal.handling.mode=double)"
        )
    else:
        return
    raise FarpointError(
        f"columns={name!r} has values such as {texts[0][:40]!r}: {problem}, "
        f"or pass --columns {name}{TEXT_SUFFIX} to compare them as text."
    )


def _is_base64(texts: Sequence[str]) -> bool:
    """Words such as "idle" are also valid base64, so require padding or varied random letters."""
    if not all(map(_SHORT_BASE64.fullmatch, texts)):
        return False
    random_texts = set(filter(_UNLIKE_WORD.search, texts))
    is_random = len(random_texts) >= max(10, len(texts) / 4)
    return is_random or any(text.endswith("=") for text in texts)


def _select_by_default(
    sample: ColumnSample, options: ColumnOptions, keys: Sequence[Hashable]
) -> SelectedColumns:
    text_rule = options.text_rule
    numeric_names = [
        name for name in sample.names if name in sample.numeric_columns and text_rule != "only"
    ]
    if len(numeric_names) > 2 * MAX_COLUMNS:  # checked before the slow per-column inference
        raise FarpointError(
            f"{len(numeric_names):,} columns are numeric. "
            f"Select at most {MAX_COLUMNS:,} with --columns."
        )
    is_eligible = sample.is_text if text_rule == "only" else sample.is_category
    text_names = [] if text_rule == "named" else list(filter(is_eligible, sample.names))
    eligible_names = {*numeric_names, *text_names}
    if not eligible_names:
        expected_type = "text" if text_rule == "only" else "numbers"
        raise FarpointError(
            f"No column contains {expected_type} in most of the first records "
            f"(columns: {format_names(sample.names)}). Select the feature columns with --columns."
        )
    roles = _infer_roles(sample, eligible_names, options, keys)
    reasons = {
        name: roles[name] if name in eligible_names else _EXCLUSION_REASONS[text_rule]
        for name in sample.names
        if name in roles or name not in eligible_names
    }
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names_by_reason.setdefault(reason, []).append(name)
    warnings = tuple(
        f"Excluded ({reason}): {format_names(names)}." for reason, names in names_by_reason.items()
    )
    numeric_names, text_names = (
        [name for name in names if name not in roles] for names in (numeric_names, text_names)
    )
    return SelectedColumns(
        order_latitude_first(numeric_names), text_names, None, list(reasons), warnings
    )


def _infer_roles(
    sample: ColumnSample, names: set[str], options: ColumnOptions, keys: Sequence[Hashable]
) -> dict[str, str]:
    """Return an exclusion reason by column. If none would remain, exclude only the times.

    Raise FarpointError if all columns are times.
    """
    markers, roles, time_roles = MissingValueMarkers(options.missing), {}, {}
    for name in names:
        all_texts = sample.get_texts(name)
        texts = all_texts[: options.sample_size]
        row_keys = keys if len(keys) == len(all_texts) else ()
        if markers:
            if not options.fills_missing_values and 2 * sum(map(markers.__contains__, texts)) > len(
                texts
            ):
                roles[name] = "mostly missing in the first records"
                continue
            texts = ["" if text in markers else text for text in texts]
        if role := infer_role(name, texts, row_keys):
            roles[name] = role
            if role == CALENDAR_ROLE or is_timestamp(name, texts, row_keys):
                time_roles[name] = role
    if len(time_roles) == len(names):
        other_names = [name for name in sample.names if name not in names]
        raise FarpointError(
            f"The only numeric columns are times: {format_names(sorted(names))} "
            f"(other columns: {format_names(other_names)}). "
            "Select the feature columns with --columns."
        )
    return roles if len(roles) < len(names) else time_roles


def split_key(key: Sequence[str], names: Sequence[str] = ()) -> list[str]:
    """Split each item of `key` at its commas, unless the whole item is one of `names`.

    >>> split_key(["host, disk", "City, State"], ["host", "disk", "city, state"])
    ['host', 'disk', 'City, State']
    """
    parts: list[str] = []
    for item in key:
        is_one_name = "," not in item or _normalize_name(item) in map(_normalize_name, names)
        parts += [item] if is_one_name else filter(None, map(str.strip, item.split(",")))
    return parts


def resolve_key_columns(names: Sequence[str], key: Sequence[str]) -> list[str]:
    """Return the input's names for the parts of `key` that are columns."""
    return resolve_columns(
        names, [part for part in split_key(key, names) if part not in (NO_KEY, MESSAGE_KEY)], "key"
    )


def resolve_columns(
    names: Sequence[str], requested_names: Sequence[str], option_name: str
) -> list[str]:
    """Resolve names without duplicates. A struct `a` stands for its columns `a.*`, sorted."""
    columns: list[str] = []
    for requested_name in requested_names:
        normalized_name = _normalize_name(requested_name)
        members = sorted(
            name for name in names if _normalize_name(name).startswith(f"{normalized_name}.")
        )
        is_struct = members and normalized_name not in map(_normalize_name, names)
        columns += members if is_struct else [resolve_name(names, requested_name, option_name)]
    return list(dict.fromkeys(columns))


def resolve_key_column(names: Sequence[str], key: str | None) -> str | None:
    """Return the input's name for the column `key`, or None if the key is not a column."""
    return None if key in (None, NO_KEY, MESSAGE_KEY) else resolve_name(names, str(key), "key")


def resolve_name(
    names: Sequence[str], requested_name: str, option_name: str, noun: str = "column"
) -> str:
    """Return `requested_name`, or the only name that differs from it just in case or spacing."""
    if requested_name in names:
        return requested_name
    matches = [name for name in names if _normalize_name(name) == _normalize_name(requested_name)]
    if len(matches) == 1:
        return matches[0]
    problem = f"matches several {noun}s" if matches else f"is not a {noun} of the input"
    raise FarpointError(
        f"{option_name}={requested_name!r} {problem}. Choose from {format_names(matches or names)}."
    )


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
