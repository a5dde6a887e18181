"""A composite key's text identifies its labels."""

from hypothesis import given
from hypothesis import strategies as st

from farpoint.connectors.composite_keys import format_composite_key, parse_labels

TEXTS = st.text("a=,\\\n é", max_size=5)


@given(st.dictionaries(TEXTS, TEXTS, min_size=1))
def test_labels_are_recovered_from_key(labels):
    assert list(parse_labels(format_composite_key(labels)).items()) == list(labels.items())


def test_plain_key_has_no_labels():
    assert list(map(parse_labels, [None, "pump-7", "a=b=c", "a=b,c"])) == [None] * 4
