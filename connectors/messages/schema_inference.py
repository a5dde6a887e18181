"""Infer a `MessageSchema` from the user's options and an input's first messages."""

from collections import Counter
from collections.abc import Sequence
from itertools import repeat

from msgspec.structs import replace

from farpoint.connectors.columns.conditions import Condition
from farpoint.connectors.columns.role_inference import COUNTER_ROLE
from farpoint.connectors.columns.selection import (
    MESSAGE_KEY,
    NO_KEY,
    TEXT_SUFFIX,
    ColumnOptions,
    ColumnSample,
    resolve_name,
    select_columns,
    split_key,
)
from farpoint.connectors.columns.timestamps import DateOrderDetector
from farpoint.connectors.formats.names import AUTO_FORMAT, FORMAT_NAMES
from farpoint.connectors.formats.recognition import split_records
from farpoint.connectors.formats.record_group import RecordGroup
from farpoint.connectors.formats.record_layout import RecordField
from farpoint.connectors.messages.column_plans import (
    NUMERIC_KINDS,
    ColumnPlanner,
    is_below,
)
from farpoint.connectors.messages.message_schema import MessageField, MessageSchema
from farpoint.connectors.messages.message_tokenizer import tokenize_payloads
from farpoint.connectors.messages.record_filter import RecordFilter
from farpoint.connectors.messages.record_keys import KeyReader, decode_message_keys
from farpoint.connectors.messages.record_sample import FieldSample, RecordSample
from farpoint.connectors.schemas.wire_format import has_wire_header
from farpoint.connectors.text import format_names
from farpoint.engine.config.settings import MAX_COLUMNS
from farpoint.engine.errors import FarpointError

_MIN_RECORDS_FOR_RARE_FIELDS = 10  # in a larger sample, a field that occurs once decides nothing
_KEY_COLUMN = "@record key"  # lets role inference find an index that rises within each key


def infer_topic_schema(
    sample: Sequence[bytes | None],
    options: ColumnOptions,
    message_keys: Sequence[bytes | None] = (),
) -> MessageSchema:
    """Infer a topic's schema from its first messages, which must also resolve the date order."""
    schema = select_schema(sample, options, message_keys or [None] * len(sample))
    feature_count = len(schema.fields) - len(options.metadata_columns)
    time_fields = schema.fields[feature_count:][: len(options.time)]
    order_detector = DateOrderDetector(
        options.date_order, options.time_unit, timezone=options.timezone
    )
    if time_fields:
        texts = _read_sample(sample, schema)[0].get_field_sample(time_fields[0].name).texts
        order_detector.observe(list(filter(None, map(str.strip, texts))))
    return replace(
        schema,
        fields=schema.fields[:feature_count],
        time_paths=tuple(field.path for field in time_fields),
        date_order=order_detector.resolve_order(),
        time_unit=options.time_unit,
        timezone=options.timezone,
        has_compact_dates=order_detector.is_compact,
    )


def select_schema(
    messages: Sequence[bytes | None],
    options: ColumnOptions,
    message_keys: Sequence[bytes | None] | None = None,
) -> MessageSchema:
    """Return a schema whose last text fields are the metadata columns.

    A name that the messages lack is accepted with a warning, and a column is then a single number.
    `message_keys` is None for an input that has none.
    """
    schema = _create_base_schema(options)
    sample, reasons = _read_sample(messages, schema)
    if not sample.record_count:
        _validate_empty_sample(messages, options, reasons)
    resolver = _NameResolver(sample)
    key_fields = resolver.resolve_keys(options.key)
    metadata_names = [resolver.resolve(name, option) for option, name in options.metadata_columns]
    series_count = sum(
        group.row_count
        for group in sample.groups
        if group.layout.series is not None and any(each.key for each in group.series[0])
    )
    schema = replace(
        schema,
        fields=_make_text_fields(metadata_names),
        key_fields=() if key_fields == (MESSAGE_KEY,) else key_fields,
        uses_message_key=MESSAGE_KEY in key_fields
        or (message_keys is not None and not options.key),
        uses_series_key=not options.key,
        is_sample_keyed_by_series=not options.key and 2 * series_count > sample.record_count,
        include=tuple(resolver.resolve(name, "include") for name in options.include),
        where=tuple(map(resolver.resolve_condition, options.where)),
    )
    if (selected := _filter_sample(sample, schema)).record_count:
        sample = selected
    if options.columns is None:
        schema = _select_default_fields(sample, schema, options, message_keys)
    else:
        fields = _select_named_fields(sample, resolver, options)
        schema = replace(schema, fields=fields + schema.fields)
    _validate_distinct_uses(schema, options)
    return replace(schema, warnings=(*schema.warnings, *resolver.warnings))


def infer_key_schema(messages: Sequence[bytes | None], key: Sequence[str]) -> MessageSchema:
    """Return a schema that decodes only the key."""
    schema = _create_base_schema(ColumnOptions())
    resolver = _NameResolver(_read_sample(messages, schema)[0], is_strict=True)
    return replace(schema, key_fields=resolver.resolve_keys(key))


def infer_time_schema(messages: Sequence[bytes | None], time: Sequence[str]) -> MessageSchema:
    """Return a schema that decodes only the fields in `time`, as text."""
    schema = _create_base_schema(ColumnOptions())
    resolver = _NameResolver(_read_sample(messages, schema)[0], is_strict=True)
    return replace(
        schema, fields=_make_text_fields([resolver.resolve(name, "time") for name in time])
    )


def _create_base_schema(options: ColumnOptions) -> MessageSchema:
    if options.format not in (None, *FORMAT_NAMES):
        raise FarpointError(
            f"format={options.format!r} is not a message format. "
            f"Choose from {format_names(FORMAT_NAMES)}."
        )
    return MessageSchema(
        (),
        missing=tuple(options.missing),
        format=options.format or AUTO_FORMAT,
        explode=options.explode,
        on_missing=options.on_missing or ("fill" if options.columns is None else "reject"),
    )


def _read_sample(
    messages: Sequence[bytes | None], schema: MessageSchema
) -> tuple[RecordSample, Counter[str]]:
    """Return the messages' records, and the number of rejections for each reason."""
    tokens, message_reasons = tokenize_payloads(messages, schema.format)
    groups, reasons = [], Counter(message_reasons.values())
    for group in split_records(tokens, schema.format, schema.explode):
        if isinstance(group, RecordGroup):
            groups.append(group)
        else:
            reasons[group.reason] += len(group.values.message_rows)
    return RecordSample(groups), +reasons


def _filter_sample(sample: RecordSample, schema: MessageSchema) -> RecordSample:
    return RecordSample(list(map(RecordFilter(schema.where).apply, sample.groups)))


def _validate_empty_sample(
    messages: Sequence[bytes | None], options: ColumnOptions, reasons: Counter[str]
) -> None:
    if any(map(has_wire_header, messages)):
        raise FarpointError(
            "The first messages look like Avro or Protobuf. "
            "Pass their registry with --schema-registry URL."
        )
    if options.columns is None:
        cause = f" ({reasons.most_common(1)[0][0]})" if reasons else ""
        raise FarpointError(
            f"None of the first messages has a record{cause}, so the fields are unknown. "
            'Send objects such as {"rpm": 1710}, or select the fields with --columns.'
        )


class _NameResolver:
    """Resolves the field names in options. Unless `is_strict`, the sample may lack a field."""

    def __init__(self, sample: RecordSample, *, is_strict: bool = False) -> None:
        self.warnings: list[str] = []
        self._sample, self._is_strict = sample, is_strict

    def resolve(self, name: str, option_name: str) -> str:
        if self._sample.has_field(name) or not self._sample.record_count:
            return name
        names = self._sample.list_names()
        try:
            return resolve_name(names, name, option_name)
        except FarpointError:
            if self._is_strict:
                raise
        self.warnings.append(
            f"{option_name}={name!r} is not in the first messages (fields: {format_names(names)})."
        )
        return name

    def resolve_keys(self, key: Sequence[str]) -> tuple[str, ...]:
        return tuple(
            name if name == MESSAGE_KEY else self.resolve(name, "key")
            for name in split_key(key, self._sample.list_names())
            if name != NO_KEY
        )

    def resolve_condition(self, text: str) -> str:
        """Return the condition `text` with its field name resolved."""
        field = Condition.parse(text).field
        return text.replace(field, self.resolve(field, "where"), 1)


def _make_field(name: str, length: int | None = None) -> MessageField:
    return MessageField(tuple(name.split(".")), length)


def _make_text_fields(names: Sequence[str]) -> tuple[MessageField, ...]:
    return tuple(replace(_make_field(name), is_text=True) for name in names)


def _select_named_fields(
    sample: RecordSample, resolver: _NameResolver, options: ColumnOptions
) -> tuple[MessageField, ...]:
    names, column_specs = [], []
    for spec in options.columns or ():
        name = spec if sample.has_field(spec) else spec.removesuffix(TEXT_SUFFIX)
        names.append(resolver.resolve(name, "columns"))
        column_specs.append(names[-1] + spec.removeprefix(name))
    numeric_names = {name for name in names if _is_mostly_numeric(sample.get_field_sample(name))}
    selected = select_columns(
        ColumnSample(names, numeric_names, lambda name: sample.get_field_sample(name).texts),
        _get_column_options(options, column_specs),
    )
    return (
        *(
            _make_field(name, sample.get_field_sample(name).usual_length)
            for name in selected.numeric_columns
        ),
        *_make_text_fields(selected.text_columns),
    )


def _get_column_options(options: ColumnOptions, columns: list[str] | None) -> ColumnOptions:
    """Return the options that concern only the feature columns."""
    return ColumnOptions(
        columns,
        text_rule=options.text_rule,
        missing=options.missing,
        on_missing=options.on_missing,
        sample_size=options.sample_size,
    )


def _is_mostly_numeric(field: FieldSample) -> bool:
    return field.numeric_count >= max(1, field.non_numeric_count)


def _select_default_fields(
    sample: RecordSample,
    schema: MessageSchema,
    options: ColumnOptions,
    message_keys: Sequence[bytes | None] | None,
) -> MessageSchema:
    """Return `schema` with the sample's feature fields, exclusions and warnings."""
    is_text_only = options.text_rule == "only"
    metric_groups = [
        group for group in sample.groups if group.layout.is_metric_format and not is_text_only
    ]
    if _is_rare(sum(group.row_count for group in metric_groups), sample):
        sample = RecordSample([group for group in sample.groups if group not in metric_groups])
        metric_groups = []
    plain_sample = RecordSample([group for group in sample.groups if group not in metric_groups])
    lengths, excluded_metrics = _select_metric_fields(RecordSample(metric_groups), schema)
    text_names: list[str] = []
    try:
        if plain_sample.record_count:
            keys = _read_keys(plain_sample, schema, message_keys)
            schema, plain_lengths, text_names = _select_plain_fields(
                plain_sample, keys, schema, options
            )
            lengths = plain_lengths | lengths
    except FarpointError:
        if not lengths:
            raise
    if not lengths and not text_names:
        raise FarpointError(
            "The first messages have no numeric field other than timestamps "
            f"(fields: {format_names(sample.list_names())}). Select the fields with --columns, "
            "or a list of records with --explode."
        )
    if excluded_metrics:
        warning = f"Excluded ({COUNTER_ROLE}): {format_names(excluded_metrics)}."
        schema = replace(schema, warnings=(*schema.warnings, warning))
    numeric_fields = tuple(_make_field(name, length) for name, length in lengths.items())
    return replace(
        schema,
        fields=numeric_fields + _make_text_fields(text_names) + schema.fields,
        has_metric_format=bool(metric_groups),
        uses_column_sets=options.allows_column_sets
        and bool(lengths)
        and (schema.on_missing == "fill" or bool(metric_groups)),
    )


def _select_metric_fields(
    sample: RecordSample, schema: MessageSchema
) -> tuple[dict[str, int | None], list[str]]:
    """Return the lengths of the selected fields, and the names of the other numeric fields."""
    planner = ColumnPlanner(schema)
    selected: dict[str, RecordField] = {}
    numeric_names: dict[str, None] = {}
    for group in sample.groups:
        for shapes in group.shapes:
            selected |= planner.select_fields(group.layout, shapes)
            fields = group.layout.iter_value_fields(shapes)
            numeric_names |= {
                name: None for name, (_, field) in fields if field.kind in NUMERIC_KINDS
            }
    _validate_field_count(len(selected))
    lengths = {
        name: field.usual_length
        for name in selected
        if not _is_rare((field := sample.get_field_sample(name)).value_count, sample)
    }
    reserved_names = [*schema.key_fields, *(field.name for field in schema.fields)]
    excluded = [
        name
        for name in numeric_names
        if name not in selected and not is_below(name, reserved_names)
    ]
    return lengths or {name: found.field.length for name, found in selected.items()}, excluded


def _read_keys(
    sample: RecordSample, schema: MessageSchema, message_keys: Sequence[bytes | None] | None
) -> list[str]:
    """Return each record's key, as text."""
    decoded_keys = decode_message_keys(message_keys or ()) if schema.uses_message_key else None
    groups = map(KeyReader(schema).read, sample.groups, repeat(decoded_keys))
    return [str(keys[index]) for keys, key_index in groups for index in key_index.tolist()]


def _select_plain_fields(
    sample: RecordSample, keys: list[str], schema: MessageSchema, options: ColumnOptions
) -> tuple[MessageSchema, dict[str, int | None], list[str]]:
    """Return `schema` with the exclusions, the numeric fields' lengths, and the text fields."""
    reserved_names = [*schema.key_fields, *(field.name for field in schema.fields)]
    names = [
        name for name in sample.list_names(only_values=True) if not is_below(name, reserved_names)
    ]
    _validate_field_count(len(names))
    fields = {name: sample.get_field_sample(name) for name in names}
    # The decoder decides about a field without evidence when it has a number.
    names = [name for name in names if not _is_rare(fields[name].value_count, sample)] or names
    min_count = sample.record_count / 2 if schema.on_missing == "reject" else 1
    numeric_names = [
        name
        for name in names
        if _is_mostly_numeric(fields[name])
        and fields[name].numeric_count >= min_count
        and fields[name].has_fixed_length
    ]
    texts = {name: fields[name].texts for name in names} | {_KEY_COLUMN: keys}
    selected = select_columns(
        ColumnSample(list(texts), set(numeric_names), texts.__getitem__),
        _get_column_options(options, None)._replace(key=(_KEY_COLUMN,)),
    )
    lengths = {name: fields[name].usual_length for name in selected.numeric_columns}
    schema = replace(
        schema, excluded_columns=tuple(selected.excluded_columns), warnings=selected.warnings
    )
    return schema, lengths, selected.text_columns


def _is_rare(occurrence_count: int, sample: RecordSample) -> bool:
    return occurrence_count < (2 if sample.record_count >= _MIN_RECORDS_FOR_RARE_FIELDS else 1)


def _validate_field_count(count: int) -> None:
    if count > 2 * MAX_COLUMNS:  # checked before the slow per-field inference
        raise FarpointError(
            f"The messages have {count:,} fields. Select at most {MAX_COLUMNS:,} with --columns."
        )


def _validate_distinct_uses(schema: MessageSchema, options: ColumnOptions) -> None:
    names = [field.name for field in schema.fields]
    metadata_names = names[len(names) - len(options.metadata_columns) :]
    for (option_name, _), name in zip(options.metadata_columns, metadata_names, strict=True):
        if [*schema.key_fields, *names].count(name) > 1:
            raise FarpointError(
                f"{option_name}={name!r} is also used by another option. Use each column only once."
            )
    for name in set(schema.key_fields).intersection(names):
        raise FarpointError(f"key={name!r} is also in columns. Remove it from --columns.")
