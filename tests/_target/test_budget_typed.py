"""Sizes, clocks and deadlines, as people type them."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optrail import InputError
from optrail._base.quantities import parse_size
from optrail._target.costs import Cost
from optrail._target.timing import duration, parse_clock, timing_paragraph

SIZES = {
    65536: (
        *(
            65536,
            65536.0,
            "64K",
            "64kb",
            " 64 KiB ",
            "64 Kbytes",
            "64-Kbyte",
            "0.0625M",
        ),
        *("65,536", "65_536", "65 536", "65\N{NARROW NO-BREAK SPACE}536", "65'536"),
        *("65,536 bytes", "0x10000", "0x1_0000", "512 kbit", "64 kilobytes"),
    ),
    1048576: ("1M", "1,024K", "1,048,576", "1.048.576", "8Mbit", "1.0 MB"),
    1572864: ("1.5M", "1,5M"),
    1179648: ("1.125M",),
    131072: ("0.125M", "0,125M", ".125M"),
    52428: (0.8 * 65536,),
}


@pytest.mark.parametrize("size", SIZES)
def test_a_size(size):
    assert [parse_size(text) for text in SIZES[size]] == [size] * len(SIZES[size])


@given(st.integers(1, 10**11), st.sampled_from(",_ '"))
def test_any_grouped_number_is_itself(size, separator):
    assert parse_size(f"{size:,}".replace(",", separator)) == size


@pytest.mark.parametrize("text", ["65.536", "64.000", "1.024K", "65.536 bytes", 65.536])
def test_a_point_before_three_digits_is_ambiguous(text):
    with pytest.raises(InputError, match="ambiguous") as caught:
        parse_size(text)
    suggested = str(caught.value).partition("write ")[2].partition(",")[0]
    assert parse_size(suggested) >= 64_000


@pytest.mark.parametrize(
    "text", ["", "0", 0, "-1", "64X", "K", "1e9", "1.5", "6,55,36", "9" * 5000, True]
)
def test_what_is_no_size(text):
    with pytest.raises(InputError, match="not a size"):
        parse_size(text)


def test_a_clock():
    texts = (80, 80.0, "80", "80MHz", "80 mhz", "80M", "0.08GHz", "80,000,000 Hz")
    assert {parse_clock(text, None).mhz for text in texts} == {80}
    assert parse_clock("16.384", None).mhz == 16.384
    assert parse_clock("7,5", None).mhz == 7.5
    assert parse_clock(None, None) is None


def test_a_deadline():
    texts = ("20ms", "20 ms", "0.02s", "0,02 s", "20,000us", "20000\N{MICRO SIGN}s")
    texts += ("20 milliseconds", "20msec", "50Hz", 0.02, timedelta(milliseconds=20))
    assert {parse_clock(80, text).deadline_seconds for text in texts} == {0.02}


@pytest.mark.parametrize(
    ("mhz", "deadline", "message"),
    [
        ("80000000", None, "would be 80,000,000 MHz"),
        *((text, None, "not a clock") for text in ("fast", 0, "-80", "nan", "80ms")),
        (80, "20", "needs a unit: 20s, 20ms"),
        *((80, d, "not a deadline") for d in ("0ms", "20m", "", -1, float("inf"))),
        (None, "20ms", "--mhz"),
    ],
)
def test_what_is_no_clock_or_deadline(mhz, deadline, message):
    with pytest.raises(InputError, match=message):
        parse_clock(mhz, deadline)


def test_a_deadline_is_met_only_with_the_wait_states_counted():
    def timing(deadline, wait_states):
        cost = Cost(40_000, 80_000, 4000, 2000)
        return parse_clock(80, deadline, wait_states).timing(cost)

    assumed = timing(None, None)
    assert (assumed.wait_states, assumed.wait_states_assumed) == (4, True)
    assert (assumed.fastest_seconds, assumed.slowest_seconds) == (0.001, 0.0012)
    assert assumed.verdict is None
    cases = ((0.0012, None), (0.00119, None), (0.001, "0"), (0.00099, 0), (0.0012, 5))
    verdicts = [timing(*case).verdict for case in cases]
    assert verdicts == ["meets", "misses", "meets", "misses", "misses"]


def test_wait_states_follow_the_clock():
    clocks = {8: 0, 16: 0, 17: 1, 48: 2, 80: 4, 120: 5, 168: 5, 180: 5, 216: 7}
    found = {
        mhz: parse_clock(mhz, None).timing(Cost(1, 1)).wait_states for mhz in clocks
    }
    assert found == clocks


@pytest.mark.parametrize(
    ("mhz", "wait_states", "flash_width", "stall_cycles", "says"),
    [
        (
            80,
            None,
            None,
            4 * 100,
            "wait states and width are assumed to be an STM32L4's",
        ),
        (100, None, None, 4 * 100, "assumed to be an STM32L4+'s"),
        (168, None, None, 5 * 60, "128-bit read of the flash. The flash's wait"),
        (80, None, "128", 2 * 60, "wait states are assumed to be an STM32F4's"),
        (80, 3, None, 3 * 100, "width is assumed to be an STM32L4's"),
        (170, 4, 64, 4 * 100, "4 wait states on each 64-bit read"),
    ],
)
def test_wait_states_and_width_come_from_one_part(
    mhz, wait_states, flash_width, stall_cycles, says
):
    clock = parse_clock(mhz, None, wait_states, flash_width=flash_width)
    timing = clock.timing(Cost(1, 1, narrow_misses=100, wide_misses=60))
    text = timing_paragraph(timing).text
    assert timing.stall_cycles == stall_cycles and says in text
    assert ("`--wait-states`" in text) == (wait_states is None)
    assert ("`--flash-width`" in text) == (flash_width is None)


@pytest.mark.parametrize("typed", [0, 8, 32, "wide", "", True, 64.5])
def test_what_is_no_flash_width(typed):
    with pytest.raises(InputError, match="as 64 or 128"):
        parse_clock(80, None, flash_width=typed)
    with pytest.raises(InputError, match="--mhz"):
        parse_clock(None, None, flash_width=64)


@pytest.mark.parametrize("typed", [-1, "2.5", "five", "", True, 256, "9" * 5000])
def test_what_is_no_number_of_wait_states(typed):
    with pytest.raises(InputError, match="not a number of wait states"):
        parse_clock(80, None, typed)
    with pytest.raises(InputError, match="--mhz"):
        parse_clock(None, None, 2)


def test_durations():
    texts = [duration(seconds) for seconds in (62.5e-6, 0.00099999, 0.02, 1500)]
    assert texts == ["62.5 us", "1 ms", "20 ms", "1,500 s"]
