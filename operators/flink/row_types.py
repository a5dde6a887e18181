"""Flink row types that the functions exchange."""

from pyflink.common import Types

BYTES_TYPE = Types.PRIMITIVE_ARRAY(Types.BYTE())
RESULT_ROW_TYPE = Types.ROW_NAMED(
    ["topic", "key", "value"], [Types.STRING(), Types.STRING(), BYTES_TYPE]
)
