"""Schemas, their sources, and the policy for when a source is queried."""

from typing import Protocol

import msgspec

from farpoint.connectors.schemas.wire_format import SchemaId

NO_INTEGER_ID = -1
# Registries assign IDs sequentially, so only imported schemas have larger ones.
_MAX_SEQUENTIAL_ID = 1 << 20
_MAX_LARGE_KEY_ID_MISSES = 16


class RegisteredSchema(msgspec.Struct, frozen=True, omit_defaults=True):
    """A schema with its references. Recordings store it, so the field names must not change."""

    id: int  # NO_INTEGER_ID if the schema was looked up by `guid`
    type: str
    texts: list[str]  # the referenced schemas in dependency order, then this schema
    import_paths: list[str] = []  # Protobuf only: one for each referenced schema in `texts`
    guid: str | None = None
    is_key: bool = False  # one ID can denote different schemas for keys and for values


class SchemaProvider(Protocol):
    """Looks up schemas by ID: a schema registry or a recording."""

    def find_schema(self, schema_id: SchemaId, *, is_key: bool = False) -> RegisteredSchema | None:
        """Return the schema, or None if it does not exist. Raise an error if the lookup fails."""


class RecordedSchemas:
    """The schemas stored in a recording."""

    def __init__(self) -> None:
        self._schemas: dict[tuple[SchemaId, bool], RegisteredSchema] = {}

    def __len__(self) -> int:
        return len(self._schemas)

    def add(self, schema: RegisteredSchema) -> None:
        self._schemas[schema.guid or schema.id, schema.is_key] = schema

    def find_schema(self, schema_id: SchemaId, *, is_key: bool = False) -> RegisteredSchema | None:
        # `is_key` is optional in a recording: a schema without it applies to keys as well.
        return self._schemas.get((schema_id, is_key)) or self._schemas.get((schema_id, False))


class SchemaCache:
    """Caches the lookups of either key schemas or value schemas.

    An unknown value schema is looked up again in the next batch, in case it has been registered.
    An unknown key schema is not: binary keys, such as integers and UUIDs, can start with a zero
    byte, and a key's text must not change while a job runs.
    """

    def __init__(self, source: SchemaProvider, *, is_key: bool) -> None:
        self._source = source
        self._is_key = is_key
        self._schemas: dict[SchemaId, RegisteredSchema] = {}
        self._unknown_ids: set[SchemaId] = set()
        self._large_key_id_miss_count = 0

    def start_batch(self) -> None:
        if not self._is_key:
            self._unknown_ids.clear()

    def find_schema(self, schema_id: SchemaId) -> RegisteredSchema | None:
        """Return the schema, or None if it is unknown. Errors of the source propagate."""
        if schema_id in self._schemas or schema_id in self._unknown_ids:
            return self._schemas.get(schema_id)
        is_large_key_id = (
            self._is_key and isinstance(schema_id, int) and schema_id > _MAX_SEQUENTIAL_ID
        )
        # Random binary keys never repeat an ID, so caching misses does not bound their requests.
        if is_large_key_id and self._large_key_id_miss_count >= _MAX_LARGE_KEY_ID_MISSES:
            return None
        source = self._source
        schema = (
            source.find_schema(schema_id, is_key=True)
            if self._is_key
            else source.find_schema(schema_id)
        )
        if schema is None:
            self._unknown_ids.add(schema_id)
            self._large_key_id_miss_count += is_large_key_id
        else:
            self._schemas[schema_id] = schema
        return schema
