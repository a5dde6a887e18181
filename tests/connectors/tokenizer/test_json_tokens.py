import json
import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farpoint.connectors.tokenizer.json_tokens import JsonTokens
from farpoint.connectors.tokenizer.spans import Spans
from support.message_mutation import mutate_message
from support.reference.message_parsers import check_json_tokens

NAMES = st.text("abc", min_size=1, max_size=10) | st.text(max_size=3)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(NAMES, values, max_size=3),
    max_leaves=12,
)
UNUSUAL_NUMBERS = (
    "0 -0 -0.0 0e0 -0e0 1E5 1e+22 1e23 1e-22 1e-23 1e400 -1e400 1e-400 1e99999999999999999999 00 "
    "01 1. .5 - --1 +1 1e 1e+ 1.e1 0x1 NaN -NaN nan Infinity -Infinity 9007199254740993 "
    "9223372036854775799 9223372036854775807 18446744073709551617 0.9007199254740993 "
    "2.2250738585072011e-308 4.9e-324 2.4703282292062328e-324 1.7976931348623158e308"
)


@settings(max_examples=150)
@given(JSON_VALUES, st.sampled_from([None, 1]), st.booleans(), st.integers(0, 2**32))
def test_tokens_match_standard_library(value, indent, ensure_ascii, seed):
    message, rng = json.dumps(value, indent=indent, ensure_ascii=ensure_ascii), random.Random(seed)
    check_json_tokens([mutate_message(message.encode(), rng) for _ in range(12)])


def test_numbers_are_correctly_rounded():
    rng = random.Random(0)
    texts = UNUSUAL_NUMBERS.split()
    for _ in range(1_000):
        value = rng.gauss() * 10.0 ** rng.randint(-25, 25)
        texts.append(f"{value:.{rng.randrange(20)}{rng.choice('feE')}}")
        texts.append(f"{rng.randrange(10 ** rng.randint(1, 25))}e{rng.randint(-330, 300)}")
    check_json_tokens(
        [template % text.encode() for template in (b"%b", b'["%b"]') for text in texts]
    )


def test_token_arrays_grow_for_dense_messages():
    tokens = JsonTokens(Spans.from_strings([b"[1,2,3,4,5,6,7,8,9]"] * 1_000))
    assert (tokens.numbers[tokens.roots + 9] == 9).all()


@pytest.mark.parametrize("distinct_count", [1, 50, 5_000])
def test_factorize_matches_dictionary(distinct_count):
    rng = random.Random(0)
    distinct = [rng.randbytes(rng.randrange(20)) for _ in range(distinct_count)]
    strings = [None, *rng.choices(distinct, k=10_000), None]
    spans = Spans.from_strings(pa.array(strings, pa.binary())[1:])
    first_rows, codes = spans.factorize()
    expected = [string or b"" for string in strings[1:]]
    assert spans.take(first_rows).to_list() == list(dict.fromkeys(expected))
    assert spans.take(first_rows[codes]).to_list() == expected
    assert np.array_equal(codes[first_rows], np.arange(len(first_rows)))
