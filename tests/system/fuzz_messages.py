"""Fuzz the message parsers and the decoder with mutated messages of every format.

Usage: FARPOINT_CHECKED=1 PYTHONPATH=tests python tests/system/fuzz_messages.py [SECONDS [SEED]]
"""

import random
import sys
import time
from contextlib import suppress

from farpoint.engine.errors import FarpointError
from support.decoder_invariants import check_batch_independence, make_corpus, make_schemas
from support.message_mutation import mutate_message
from support.message_schemas import decode_batch, infer_message_schema
from support.reference.message_parsers import check_json_tokens, check_line_protocol


def run_fuzzer(duration_seconds=60, seed=0):
    rng, corpus = random.Random(seed), make_corpus()
    schemas = make_schemas(corpus)
    deadline, message_count = time.monotonic() + duration_seconds, 0
    while time.monotonic() < deadline:
        originals = rng.sample(corpus, 3)
        messages = [mutate_message(rng.choice(originals), rng) for _ in range(20)]
        # The reference parser has no nesting limit.
        check_json_tokens([message for message in messages if message.count(b"[") < 100])
        check_line_protocol(messages)
        check_batch_independence(rng.choice(schemas), messages)
        with suppress(FarpointError):
            decode_batch(infer_message_schema(messages), messages)
        message_count += len(messages)
    print(f"Checked {message_count:,} messages with seed {seed}.")


if __name__ == "__main__":
    run_fuzzer(*map(int, sys.argv[1:]))
