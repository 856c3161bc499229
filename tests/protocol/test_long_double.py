"""The sum for systems without a long double, against the processor's own."""

import platform
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from probds._native.long_double import add_decimals, add_in_fractions

numbers = (
    st.from_regex(rb"[-+]?[0-9]{0,25}\.?[0-9]{0,25}([eE][-+]?[0-9]{1,2})?", fullmatch=True)
    | st.from_regex(rb"-?0[xX][0-9a-fE]{0,20}\.?[0-9a-f]{0,20}(p-?[0-9]{1,2})?", fullmatch=True)
    | st.from_regex(rb"-?[0-9]\.[0-9]{1,3}e-?49[3-5][0-9]", fullmatch=True)
    | st.sampled_from([b"inf", b"-Infinity", b"nan", b" 1", b"1_0", b"0e99999", b"1e" + b"9" * 30])
)


def outcome(add, one, other):
    try:
        return add(one, other)
    except (ValueError, OverflowError) as error:
        return type(error)


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86's long double"
)
@settings(max_examples=300)
@given(numbers, numbers)
@example(b"1.1e4932", b"1.1e4932")
@example(b"0x1p64", b"1")
@example(b"0x1p64", b"3")
@example(b"0x1p-16445", b"0x1.1p-16446")
@example(b"0x1p-16446", b"1")
@example(b"9" * 4900, b"-1e-18")
def test_fractions_round_as_the_processor_does(one, other):
    assert outcome(add_in_fractions, one, other) == outcome(add_decimals, one, other)


def test_every_system_gives_redis_documented_sum():
    assert add_decimals(b"10.50", b"0.1") == b"10.6"
