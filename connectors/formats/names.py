"""The values of `--format`. This module imports no decoder, so the CLI can load it quickly."""

AUTO_FORMAT = "auto"
PLAIN_FORMAT = "json"
LINE_PROTOCOL_FORMAT = "influx"
OTLP_FORMAT = "otlp"
FORMAT_NAMES = (
    AUTO_FORMAT,
    PLAIN_FORMAT,
    "telegraf",
    LINE_PROTOCOL_FORMAT,
    OTLP_FORMAT,
    "prometheus",
    "senml",
    "connect",
    "debezium",
)
