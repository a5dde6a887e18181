"""A client for schema registries that implement Confluent's REST API."""

import time
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass, replace
from http import HTTPStatus
from http.client import HTTPException
from typing import Self
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

import msgspec

from farpoint.connectors.kafka.client_config import ClientSettings, get_variable_name
from farpoint.connectors.kafka.security import create_ssl_context
from farpoint.connectors.limits import MAX_MESSAGE_BYTES, MAX_NESTING_DEPTH
from farpoint.connectors.schemas.lookup import NO_INTEGER_ID, RegisteredSchema
from farpoint.connectors.schemas.wire_format import SchemaId
from farpoint.engine.errors import FarpointError

_INTERACTIVE_TIMEOUT_SECONDS = 5.0
_REQUEST_TIMEOUT_SECONDS = 5
_MAX_SCHEMA_ID = (1 << 31) - 1  # the registry has no route for a larger one
_MAX_REFERENCE_COUNT = 1_000
# No such subject, version or schema; the ID is not in the subject; the schema cannot be parsed.
_UNAVAILABLE_ERROR_CODES = (40401, 40402, 40403, 40411, 42201)


class _SchemaReference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _SchemaResponse(msgspec.Struct):
    schema: str
    type: str = msgspec.field(default="AVRO", name="schemaType")
    references: list[_SchemaReference] | None = None
    subject: str | None = None
    id: int | None = None


class _ContextId(msgspec.Struct):
    context: str


class _ErrorResponse(msgspec.Struct):
    error_code: int


class _UnexpectedResponseError(FarpointError):
    """The server does not implement an endpoint, or is not a schema registry."""


@dataclass(frozen=True)
class SchemaRegistryClient:
    """Fetches the schemas of a topic. A request is retried for up to `timeout_seconds`."""

    client_settings: ClientSettings
    timeout_seconds: float = 60.0
    topic_name: str | None = None

    @property
    def url(self) -> str:
        return (self.client_settings.get("schema.registry.url") or "").rstrip("/")

    def with_short_timeout(self) -> Self:
        """Return a copy for interactive commands, where a user waits for the response."""
        return replace(self, timeout_seconds=_INTERACTIVE_TIMEOUT_SECONDS)

    def find_schema(self, schema_id: SchemaId, *, is_key: bool = False) -> RegisteredSchema | None:
        """Fetch a schema with its references. Return None if the registry has no such ID."""
        if isinstance(schema_id, str):
            response = self._fetch_by_guid(schema_id)
        else:
            response = self._fetch_by_id(schema_id, is_key)
        if response is None:
            return None
        references = (
            [] if response.type == "JSON" else list(self._fetch_references(response, set()))
        )
        return RegisteredSchema(
            NO_INTEGER_ID if isinstance(schema_id, str) else schema_id,
            response.type,
            [*(text for _, text in references), response.schema],
            [name for name, _ in references] if response.type == "PROTOBUF" else [],
            schema_id if isinstance(schema_id, str) else None,
            is_key,
        )

    def _fetch_by_id(self, schema_id: int, is_key: bool) -> _SchemaResponse | None:
        """Fetch a schema from the context that has it under the topic's subject.

        IDs are unique only within a context. Without such a subject, as with a record name
        strategy, the context is that of the registry's URL.
        """
        if schema_id > _MAX_SCHEMA_ID:
            return None
        path = f"/schemas/ids/{schema_id}"
        if self.topic_name:
            subject = f"{self.topic_name}-{'key' if is_key else 'value'}"
            if response := self._fetch_schema(path, subject=subject):
                return response
        return self._fetch_schema(path)

    def _fetch_by_guid(self, guid: str) -> _SchemaResponse | None:
        path = f"/schemas/guids/{guid}"
        try:
            response = self._fetch_schema(path)
        except _UnexpectedResponseError:
            # A registry without GUIDs has no such endpoint. This raises if the URL is wrong.
            self._fetch(f"/schemas/ids/{_MAX_SCHEMA_ID}", _SchemaResponse)
            return None
        if response and response.references:
            # The response has no subject, whose context the references are relative to.
            context_ids = self._fetch(f"{path}/ids", list[_ContextId]) or []
            if len(context_ids) == 1:
                response.subject = f":{context_ids[0].context}:"
        return response

    def _fetch_references(
        self, parent: _SchemaResponse, visited_names: set[str], depth: int = 0
    ) -> Iterator[tuple[str, str]]:
        """Yield the name and the definition of each referenced schema, in dependency order.

        References that are missing or exceed a limit are skipped, so the schema fails to parse.
        """
        for reference in parent.references or ():
            is_over_limit = len(visited_names) >= _MAX_REFERENCE_COUNT or depth > MAX_NESTING_DEPTH
            if reference.name in visited_names or is_over_limit:
                continue
            visited_names.add(reference.name)
            subject = _qualify_subject(reference.subject, parent.subject)
            path = f"/subjects/{quote(subject, safe='')}/versions/{reference.version}"
            response = self._fetch(f"{path}?deleted=true", _SchemaResponse)
            if response is None:
                continue
            yield from self._fetch_references(response, visited_names, depth + 1)
            if response.type == "PROTOBUF":
                path = f"/schemas/ids/{response.id}"
                response = (
                    self._fetch_descriptor(path, subject=response.subject or subject) or response
                )
            yield reference.name, response.schema

    def _fetch_schema(self, path: str, **query: str) -> _SchemaResponse | None:
        """Fetch a schema. For Protobuf, its definition is a base64 descriptor."""
        # The type must be known first: a schema provider may fail on a format that it lacks.
        response = self._fetch(f"{path}?{urlencode(query)}".removesuffix("?"), _SchemaResponse)
        if response and response.type == "PROTOBUF":
            return self._fetch_descriptor(path, **query) or response
        return response

    def _fetch_descriptor(self, path: str, **query: str) -> _SchemaResponse | None:
        return self._fetch(f"{path}?{urlencode(query | {'format': 'serialized'})}", _SchemaResponse)

    def _fetch[T](self, path: str, response_type: type[T]) -> T | None:
        """Send a request, with retries. Return None if the registry has no such schema."""
        deadline, backoff_seconds = time.monotonic() + self.timeout_seconds, 0.1
        while True:
            try:
                return self._send_request(path, response_type)
            except (OSError, HTTPException) as error:
                if time.monotonic() + backoff_seconds > deadline:
                    raise FarpointError(
                        f"The schema registry at {self.url} is unreachable: "
                        f"{getattr(error, 'reason', error)}. No record was skipped. Run the "
                        "command again when the registry is available."
                    ) from error
            except msgspec.DecodeError as error:
                raise _UnexpectedResponseError(
                    f"The response from {self.url} is not that of a schema registry. "
                    "Check the address."
                ) from error
            time.sleep(backoff_seconds)
            backoff_seconds = min(2 * backoff_seconds, 2.0)

    def _send_request[T](self, path: str, response_type: type[T]) -> T | None:
        request = Request(self.url + path)
        if user_info := self.client_settings.get("basic.auth.user.info"):
            credentials = b64encode(user_info.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {credentials}")
        ssl_context = None
        if request.type == "https":
            ca_file = self.client_settings.get("schema.registry.ssl.ca.location")
            ssl_context = create_ssl_context(ca_file)
        try:
            with urlopen(request, timeout=_REQUEST_TIMEOUT_SECONDS, context=ssl_context) as body:
                return msgspec.json.decode(body.read(MAX_MESSAGE_BYTES), type=response_type)
        except HTTPError as error:
            with error:
                if error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                    raise FarpointError(
                        f"The schema registry at {self.url} rejected the credentials. "
                        f"Set {get_variable_name('basic.auth.user.info')} to USER:PASSWORD."
                    ) from error
                if error.code not in (HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_CONTENT):
                    raise
                # A 404 from a proxy or a wrong path must not cause every record to be rejected.
                response = msgspec.json.decode(error.read(MAX_MESSAGE_BYTES), type=_ErrorResponse)
                if response.error_code not in _UNAVAILABLE_ERROR_CODES:
                    raise msgspec.DecodeError from error
        return None


def _qualify_subject(subject: str, parent_subject: str | None) -> str:
    """Return a referenced `subject` in the context of `parent_subject`, unless it names its own.

    >>> _qualify_subject("motor", ":.plant:readings-value")
    ':.plant:motor'
    """
    if subject.startswith(":.") or not parent_subject or not parent_subject.startswith(":."):
        return subject
    context = parent_subject.split(":")[1]
    return subject if context == "." else f":{context}:{subject}"
