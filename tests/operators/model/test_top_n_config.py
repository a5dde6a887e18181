"""Validation of the top-n job's configuration."""

import math

import pytest

from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.config.top_n import TopSettings
from farpoint.engine.errors import FarpointError
from farpoint.operators.model.top_n_config import TopNJobConfig
from support.message_schemas import infer_message_schema


@pytest.mark.parametrize("limit_bytes", [math.nan, math.inf, 0, -1])
def test_invalid_memory_limit_is_rejected(limit_bytes):
    with pytest.raises(FarpointError, match=f"{limit_bytes} bytes, is not a positive, finite"):
        TopNJobConfig(
            source=Topic("unused:1", "in"),
            ranges={0: range(10)},
            schema=infer_message_schema([b'{"x": 1}'], None, "@key"),
            settings=TopSettings(),
            bucket_count=1,
            memory_limit_bytes=limit_bytes,
        )
