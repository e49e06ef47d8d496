import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgekit import InputError, load


def characters(row):
    return "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row)


def xxd(address, row):
    return f"{address:08x}: {row.hex(' ', -2):39}  {characters(row)}"


def canonical(address, row):
    return f"{address:08x}  {row[:8].hex(' '):23}  {row[8:].hex(' '):23}  |{characters(row)}|"


def hexdump(address, row):
    return f"{address:07x} " + " ".join(f"{word:04x}" for word in np.frombuffer(row, "<u2"))


def od(address, row):
    return f"{address:07o} {row.hex(' ')}"


def gdb(address, row):
    words = "\t".join(f"0x{word:08x}" for word in np.frombuffer(row, "<u4"))
    return f"0x{0x7FFE1000 + address:x} <out+{address}>:\t{words}"


def debugger(address, row):
    return f"0x{0x11E100C0 + address:016X}  {row.hex(' ')}  {characters(row)}"


def dump(data, style, width=16):
    return "\n".join(style(at, data[at : at + width]) for at in range(0, len(data), width))


@given(
    st.lists(st.binary(min_size=4, max_size=4), min_size=1, max_size=20).map(b"".join),
    st.sampled_from([xxd, canonical, hexdump, od, gdb, debugger]),
)
def test_dumps_come_back(data, style):
    assert load(dump(data, style) + "\n", dtype="uint8").tobytes() == data


def test_floats_straddle_rows():
    values = np.arange(60, dtype="f4") + 21
    np.testing.assert_array_equal(
        load(dump(values.tobytes(), debugger, 82), dtype="float32"), values
    )


def test_bare_bytes():
    assert load("data: 00 00 a8 41\n00 00 80 3f", dtype="float32").tolist() == [21, 1]
    assert load("{0x00, 0x7f, 0x80}", dtype="int8").tolist() == [0, 127, -128]


def test_decimal_bytes_are_not_hex():
    assert load("10 20 41 99").tolist() == [10, 20, 41, 99]
    assert load("1000000 20 41\n1000001 30 51").tolist() == [[1000000, 20, 41], [1000001, 30, 51]]


@pytest.mark.parametrize("dtype", [None, "uint8"])
def test_digits_with_leading_zeros_may_be_either(dtype):
    with pytest.raises(InputError, match="hex or decimal"):
        load("01 05 12", dtype=dtype)
    assert load("hex: 01 05 12", dtype="uint8").tolist() == [1, 5, 18]
    assert load("00 00 80 40", dtype="float32").tolist() == [4]


def test_star_repeats_a_row():
    text = f"{canonical(0, bytes(16))}\n*\n{canonical(48, b'ab')}\n00000032"
    assert load(text, dtype="uint8").tobytes() == bytes(48) + b"ab"


def test_missing_row_is_refused():
    with pytest.raises(InputError, match="missing"):
        load(f"{xxd(0, bytes(16))}\n{xxd(32, bytes(16))}", dtype="uint8")


def test_type_is_not_guessed():
    with pytest.raises(InputError, match="dtype"):
        load(xxd(0, bytes(range(16))))


def test_addresses_in_a_log_are_not_the_tensor():
    assert load("buffer: 0x7f001000\nout: 1 2 3").tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("good: 0x3f800000\nbad: 0x3f000000", "different labels"),
        ("00 00 a8 41\n00 zz a8 41", "no hex word"),
    ],
)
def test_bare_words_that_are_not_one_tensor(text, cause):
    with pytest.raises(InputError, match=cause):
        load(text, dtype="float32")


def test_characters_that_look_like_hex_are_not_data():
    data = b"00" + bytes(6)
    assert load(debugger(0, data) + "\n", dtype="uint8").tobytes() == data


@pytest.mark.parametrize("words", ["61626364 65666768", "64636261 68676665"])
def test_characters_settle_the_order_within_words(words):
    assert load(f"00000000: {words}  abcdefgh", dtype="uint8").tobytes() == b"abcdefgh"


def test_continuous_hex():
    data = bytes(range(38))
    assert load(f"{data[:30].hex()}\n{data[30:].hex()}\n", dtype="uint8").tobytes() == data
