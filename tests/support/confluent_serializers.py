"""Confluent's own serializers, and Protobuf message types to serialize with them.

Importing this module skips the test module where confluent-kafka is not installed.
"""

import json
from functools import cache
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

confluent = pytest.importorskip("confluent_kafka.schema_registry")
serialization = pytest.importorskip("confluent_kafka.serialization")
protoc = pytest.importorskip("grpc_tools.protoc")

TOPIC_NAME = "readings"
MOTOR_SOURCE = """
syntax = "proto3";
package plant.parts;
import "google/protobuf/wrappers.proto";
enum State { IDLE = 0; RUNNING = 1; }
message Motor { double rpm = 1; State state = 2; google.protobuf.DoubleValue load = 3; }
"""
READINGS_SOURCE = """
syntax = "proto3";
package plant;
import "confluent/meta.proto";
import "confluent/type/decimal.proto";
import "google/protobuf/any.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/type/date.proto";
import "google/type/decimal.proto";
import "google/type/latlng.proto";
import "google/type/money.proto";
import "google/type/timeofday.proto";
import "plant/motor.proto";
message Reading { double flow_rate = 1; }
message Scalars {
  double f64 = 1; float f32 = 2; int64 i64 = 3; uint64 u64 = 4; sint32 s32 = 5; sfixed64 x64 = 6;
  bool flag = 7; string text = 8; repeated double samples = 9; map<string, int64> counts = 10;
  optional double extra = 11;
}
message Pump {
  map<int32, parts.Motor> spares = 1;
  message Seal { message Ring { int32 depth = 1; } }
  parts.Motor motor = 2;
  repeated parts.State history = 3;
  oneof level { double depth = 4; double height = 5; }
  bytes blob = 6;
  repeated Pump children = 7;
}
message WellKnown {
  google.protobuf.Timestamp at = 1;
  google.protobuf.Duration elapsed = 2;
  google.protobuf.Struct attributes = 3;
  confluent.type.Decimal price = 4 [(confluent.field_meta).doc = "per unit"];
  google.type.Date day = 5;
  google.type.Decimal weight = 6;
  google.type.LatLng location = 7;
  google.type.Money cost = 8;
  google.type.TimeOfDay shift = 9;
  google.protobuf.Any detail = 10;
  double rpm = 11;
}
"""


@cache
def compile_protobuf(source=READINGS_SOURCE):
    """Compile `source` with protoc, and return a descriptor pool with it and its imports."""
    confluent_files = FileDescriptorSet()
    for module_name in ("meta_pb2", "type.decimal_pb2", "types.decimal_pb2"):
        module = import_module(f"confluent_kafka.schema_registry.confluent.{module_name}")
        confluent_files.file.add().ParseFromString(module.DESCRIPTOR.serialized_pb)
    site_packages = Path(import_module("google.type.date_pb2").__file__).parents[2]
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        (directory / "plant").mkdir()
        (directory / "plant/motor.proto").write_text(MOTOR_SOURCE)
        (directory / "plant/main.proto").write_text(source)
        descriptor_file = import_module("google.protobuf.descriptor_pb2").DESCRIPTOR
        confluent_files.file.add().ParseFromString(descriptor_file.serialized_pb)
        (directory / "input").write_bytes(confluent_files.SerializeToString())
        arguments = [f"-I{path}" for path in (directory, files("grpc_tools") / "_proto")]
        arguments += [f"-Igoogle/type={site_packages / 'google/type'}", "--include_imports"]
        arguments += [f"--descriptor_set_in={directory / 'input'}", f"-o{directory / 'output'}"]
        assert protoc.main(["protoc", *arguments, "plant/main.proto"]) == 0
        compiled = FileDescriptorSet.FromString((directory / "output").read_bytes())
    pool = DescriptorPool()
    for file in compiled.file:
        pool.Add(file)
    return pool


def get_message_class(name, source=READINGS_SOURCE):
    return GetMessageClass(compile_protobuf(source).FindMessageTypeByName(name))


def serialize(url, value, schema=None, *, topic_name=TOPIC_NAME, is_key=False, **options):
    """Serialize a Protobuf message, or an Avro value of `schema`. Return it with its headers.

    `options` are `in_header`, the schema's `references`, and the serializer's `config`.
    """
    config = options.get("config", {})
    if options.get("in_header"):
        config = config | {"schema.id.serializer": confluent.header_schema_id_serializer}
    context = serialization.SerializationContext(topic_name, "key" if is_key else "value", [])
    with confluent.SchemaRegistryClient({"url": url}) as client:
        if schema is None:
            module = import_module("confluent_kafka.schema_registry.protobuf")
            serializer = module.ProtobufSerializer(type(value), client, config)
        else:
            references = [confluent.SchemaReference(**ref) for ref in options.get("references", ())]
            schema = confluent.Schema(json.dumps(schema), "AVRO", references)
            module = import_module("confluent_kafka.schema_registry.avro")
            serializer = module.AvroSerializer(client, schema, conf=config)
        return serializer(value, context), context.headers
