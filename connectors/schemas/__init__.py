"""Registry schemas: Confluent's wire format, and decoders for Avro and Protobuf payloads."""
