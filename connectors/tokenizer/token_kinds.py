"""The kinds of JSON tokens. Scalars come first, so `kind < OBJECT` tests for a scalar."""

ABSENT = 0  # the kind of token 0, which stands for every field that a message lacks
NULL = 1  # also NaN and Infinity
BOOLEAN = 2
STRING = 3
NUMERIC_STRING = 4  # a JSON number in quotes
NUMBER = 5
OBJECT = 6
ARRAY = 7

# In a shape, ARRAY is an array that is empty or contains a container. The others are:
NUMBER_ARRAY = 8  # at least one number, and otherwise only nulls
SCALAR_ARRAY = 9
