"""A loopback server with the part of Confluent's schema registry API that serializers use.

It follows the registry's source: SchemasResource, SubjectVersionsResource, ContextFilter, the
lookups across contexts in AbstractSchemaRegistry, and ProtobufSchema.formattedString.
"""

import json
import re
import threading
from base64 import b64decode, b64encode
from contextlib import contextmanager
from hashlib import md5
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from urllib.parse import parse_qsl, unquote, urlsplit
from uuid import UUID

import fastavro
from google.protobuf.descriptor_pb2 import FileDescriptorProto

DEFAULT_CONTEXT = "."
NO_ROUTE = 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
NO_SUBJECT = 404, {"error_code": 40401, "message": "Subject not found"}
NO_VERSION = 404, {"error_code": 40402, "message": "Version not found"}
NO_SCHEMA = 404, {"error_code": 40403, "message": "Schema not found"}


class SchemaRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self, request_body=None):
        authorization = self.headers["Authorization"]
        status, body = self.server.build_response(self.path, authorization, request_body)
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_POST(self):
        self.do_GET(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def log_message(self, *_):
        pass


class FakeSchemaRegistry(ThreadingHTTPServer):
    def __init__(self, user_info):
        super().__init__(("127.0.0.1", 0), SchemaRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.remaining_failure_count = 0  # the number of upcoming requests that fail
        self.requests = []
        self.versions = []  # every version of every subject
        self.supports_guids = True
        self.supports_serialized_format = True
        self._authorization = user_info and f"Basic {b64encode(user_info.encode()).decode()}"
        self._named_schemas = {}

    def register(self, schema, subject=None, **fields):
        """Register an Avro or JSON schema. Return a function that serializes a value with it."""
        version = self.add_version(subject or "unnamed", {"schema": json.dumps(schema), **fields})
        prefix = b"\0" + version["id"].to_bytes(4)
        if "schemaType" in fields:
            return lambda value: prefix + json.dumps(value).encode()
        named_schemas = dict(self._named_schemas)
        wrapper = fastavro.parse_schema(make_record_schema("Wrapper", value=schema), named_schemas)
        if subject:
            self._named_schemas = named_schemas

        def serialize(value):
            payload = BytesIO()
            fastavro.schemaless_writer(payload, wrapper, {"value": value})
            return prefix + payload.getvalue()

        return serialize

    def add_version(self, subject, request):
        """Add a schema to `subject`. Each context has its own sequence of IDs."""
        content = {name: request[name] for name in ("schema", "references") if request.get(name)}
        guid = str(UUID(bytes=md5(json.dumps(content).encode()).digest()))
        context = split_subject(subject)[0]
        ids = {v["guid"]: v["id"] for v in self.versions if get_context(v) == context}
        subject_versions = self._find_versions(subject=subject)
        for version in subject_versions:
            if version["guid"] == guid:
                return version
        version = content | {
            "subject": subject,
            "version": len(subject_versions) + 1,
            "id": request.get("id") or ids.get(guid, len(ids) + 1),
            "guid": guid,
        }
        if request.get("schemaType", "AVRO") != "AVRO":
            version["schemaType"] = request["schemaType"]
        self.versions.append(version)
        return version

    def build_response(self, url, authorization, request_body):
        self.requests.append(url)
        if self.remaining_failure_count:
            self.remaining_failure_count -= 1
            return 503, {"error_code": 50001, "message": "Error in the backend datastore"}
        if authorization != self._authorization:
            return 401, {"error_code": 401, "message": "Unauthorized"}
        segments = list(map(unquote, urlsplit(url).path.strip("/").split("/")))
        query = dict(parse_qsl(urlsplit(url).query))
        context = DEFAULT_CONTEXT
        if segments[0] == "contexts":
            _, context, *segments = segments
            query["subject"] = qualify_subject(query.get("subject", ""), context)
        match segments:
            case ["schemas", "ids", schema_id] if int(schema_id) < 1 << 31:  # a Java Integer
                return self._get_by_id(int(schema_id), query)
            case ["schemas", "guids", guid] if self.supports_guids:
                versions = self._find_versions(guid=guid)
                return self._format_schema(versions, query, {"id", "subject", "version"})
            case ["schemas", "guids", guid, "ids"] if self.supports_guids:
                ids = {get_context(v): v["id"] for v in self._find_versions(guid=guid)}
                return 200, [{"context": name, "id": ids[name]} for name in ids]
            case ["subjects", subject, "versions", number]:
                return self._get_by_version(qualify_subject(subject, context), int(number), query)
            case ["subjects", subject] | ["subjects", subject, "versions"] if request_body:
                return 200, self.add_version(qualify_subject(subject, context), request_body)
        return NO_ROUTE

    def _find_versions(self, **fields):
        """Return the matching versions, with those of the default context first."""
        matches = [version for version in self.versions if fields.items() <= version.items()]
        return sorted(matches, key=get_context)

    def _get_by_id(self, schema_id, query):
        versions = self._find_versions(id=schema_id)
        context, name = split_subject(query.get("subject", ""))
        in_context = [version for version in versions if get_context(version) == context]
        if not name:
            matches = in_context
        elif context != DEFAULT_CONTEXT:
            matches = [version for version in versions if version["subject"] == query["subject"]]
        else:
            matches = [v for v in versions if split_subject(v["subject"])[1] == name] or in_context
        omitted_fields = {"id"} if "subject" in query else {"id", "subject", "version"}
        return self._format_schema(matches, query, omitted_fields)

    def _get_by_version(self, subject, number, query):
        """An unqualified subject is searched for in every context."""
        versions = [
            version
            for version in self._find_versions()
            if subject in (version["subject"], split_subject(version["subject"])[1])
        ]
        if matches := [version for version in versions if version["version"] == number]:
            return self._format_schema(matches, query, set())
        return NO_VERSION if versions else NO_SUBJECT

    def _format_schema(self, versions, query, omitted_fields):
        if not versions:
            return NO_SCHEMA
        body = {name: value for name, value in versions[0].items() if name not in omitted_fields}
        if body.get("schemaType") == "PROTOBUF":
            if query.get("format") == "serialized" and self.supports_serialized_format:
                file = FileDescriptorProto.FromString(b64decode(body["schema"]))
                file.name = "default"
                body["schema"] = b64encode(file.SerializeToString()).decode()
            else:  # the real registry returns the file's source, which is not base64 either
                body["schema"] = 'syntax = "proto3";\n'
        return 200, body


def split_subject(subject):
    """Return the context and the unqualified name of `subject`."""
    match = re.fullmatch(r":(\.[^:]*):(.*)", subject)
    return match.groups() if match else (DEFAULT_CONTEXT, subject)


def qualify_subject(subject, context):
    is_qualified = subject.startswith(":.") or context == DEFAULT_CONTEXT
    return subject if is_qualified else f":{context}:{subject}"


def get_context(version):
    return split_subject(version["subject"])[0]


def make_record_schema(name="Reading", /, **fields):
    fields = [{"name": field, "type": field_type} for field, field_type in fields.items()]
    return {"type": "record", "name": name, "fields": fields}


@contextmanager
def run_schema_registry(user_info=None):
    with FakeSchemaRegistry(user_info) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
