"""Input for fuzzing pages and calls. FUZZ_EFFORT=10 tries ten times as much."""

import os
from urllib.parse import urlencode

EFFORT = int(os.environ.get("FUZZ_EFFORT", "1"))
ODD_TEXT = [
    *("", " ", "\0", "a\ud800", "😀", "²", "１２", "a\r\nb", "x" * 300, "x" * 3000, "9" * 3000),
    *("-1", "0", "1.5", "2147483648", "9223372036854775808", "1e400", "1e-400", "NaN", "Infinity"),
    *("null", "[]", "{}", '"\\ud800"', '{"\\u0000": "\\u0000"}', "[" * 1000, "{{", "%s{0}", ".."),
    *("0001-01-01", "9999-12-31", "9999-12-31T23:59", "99999999999d", "0s", "$..[?", "a:b.c-d_1"),
]


def encoded(fields):
    return urlencode(fields, errors="surrogatepass")
