"""Dictionary encoding of keys across batches."""

from hypothesis import given
from hypothesis import strategies as st

from farpoint.operators.model.key_encoder import KeyEncoder


@given(st.lists(st.lists(st.none() | st.text("ab", max_size=2))))
def test_codes_follow_order_of_first_appearance(batches):
    encoder = KeyEncoder()
    distinct_keys = list(dict.fromkeys(key for keys in batches for key in keys))
    for keys in batches:
        assert encoder.encode_keys(keys).tolist() == list(map(distinct_keys.index, keys))
    assert list(encoder.codes) == distinct_keys
