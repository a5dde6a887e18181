"""Build Protobuf descriptors from the serialized files that a schema registry returns."""

import re
from base64 import b64decode
from collections.abc import Iterable, Sequence
from importlib import import_module
from importlib.util import find_spec

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)
from google.protobuf.descriptor_pool import DescriptorPool

# Schemas import Google's and Confluent's files without a reference: the registry bundles them.
_GOOGLE_IMPORT_PATH = re.compile(r"google/(protobuf|type)/(\w+)\.proto", re.ASCII)
_DECIMAL_IMPORT_PATH = "confluent/type/decimal.proto"
_DECIMAL_ALIAS_IMPORT_PATH = "confluent/types/decimal.proto"  # in confluent-kafka for Python
_CONFLUENT_TYPES = {
    _DECIMAL_IMPORT_PATH: ("Decimal", {"value": "BYTES", "precision": "UINT32", "scale": "INT32"}),
    "confluent/type/variant.proto": ("Variant", {"metadata": "BYTES", "value": "BYTES"}),
}
_ROOT_PATH = "<root>"


class ProtobufSchema:
    """A Protobuf file with its imports, in a descriptor pool of its own.

    `texts` are base64 `FileDescriptorProto`s: one for each of `import_paths`, then the file
    itself. Raises an exception, of any type, if they are invalid.
    """

    def __init__(self, texts: Sequence[str], import_paths: Sequence[str]) -> None:
        self._texts = dict(zip([*import_paths, _ROOT_PATH], texts, strict=True))
        self._pool = DescriptorPool()
        self._files: dict[str, FileDescriptorProto] = {}
        self._root = self._add_file(_ROOT_PATH)
        # A file that only re-exports another one has that file's message indexes.
        if not self._root.message_type and len(self._root.public_dependency) == 1:
            self._root = self._files[self._root.dependency[self._root.public_dependency[0]]]

    def get_message_type(self, indexes: Sequence[int]) -> Descriptor:
        """Return the message type at the path `indexes`. Raise ValueError if there is none."""
        names = [self._root.package] if self._root.package else []
        message_types = self._root.message_type
        for index in indexes:
            if index >= len(message_types):
                raise ValueError(f"no message type has the indexes {list(indexes)}")
            names.append(message_types[index].name)
            message_types = message_types[index].nested_type
        descriptor: Descriptor = self._pool.FindMessageTypeByName(".".join(names))
        return descriptor

    def _add_file(self, path: str) -> FileDescriptorProto:
        """Add the file at `path` to the pool, after its imports."""
        if path not in self._files:
            file = self._files[path] = _load_google_file(path) or self._load_file(path)
            file.name = path  # the registry names every file "default"
            for import_path in file.dependency:
                self._add_file(import_path)
            self._pool.Add(file)
        return self._files[path]

    def _load_file(self, path: str) -> FileDescriptorProto:
        if path not in self._texts:
            return _build_implicit_file(path)
        try:
            serialized = b64decode(self._texts[path], validate=True)
        except ValueError:
            raise ValueError(
                "the registry did not return a Protobuf descriptor for format=serialized"
            ) from None
        file = FileDescriptorProto.FromString(serialized)
        file.ClearField("service")
        file.ClearField("extension")
        _remove_unused_declarations(file.message_type)
        return file


def _remove_unused_declarations(message_types: Iterable[DescriptorProto]) -> None:
    """Remove extensions and declared defaults, which are not decoded but could be invalid."""
    for message_type in message_types:
        message_type.ClearField("extension")
        for field in message_type.field:
            field.ClearField("default_value")
        _remove_unused_declarations(message_type.nested_type)


def _load_google_file(path: str) -> FileDescriptorProto | None:
    """Return the installed copy of one of Google's well-known files, or None for another path."""
    match = _GOOGLE_IMPORT_PATH.fullmatch(path)
    if not match or not find_spec(module_name := f"google.{match[1]}.{match[2]}_pb2"):
        return None
    return FileDescriptorProto.FromString(import_module(module_name).DESCRIPTOR.serialized_pb)


def _build_implicit_file(path: str) -> FileDescriptorProto:
    """Return the file for an import that has no reference.

    Unless it declares one of Confluent's types, the file is empty. That suffices for an import
    that only declares options, such as confluent/meta.proto.
    """
    file = FileDescriptorProto(syntax="proto3", package="confluent.type")
    if path == _DECIMAL_ALIAS_IMPORT_PATH:
        file.dependency.append(_DECIMAL_IMPORT_PATH)
        file.public_dependency.append(0)
    elif path in _CONFLUENT_TYPES:
        type_name, field_types = _CONFLUENT_TYPES[path]
        get_type = FieldDescriptorProto.Type.Value
        fields = [
            FieldDescriptorProto(name=name, number=number, type=get_type(f"TYPE_{field_type}"))
            for number, (name, field_type) in enumerate(field_types.items(), 1)
        ]
        file.message_type.add(name=type_name, field=fields)
    return file
