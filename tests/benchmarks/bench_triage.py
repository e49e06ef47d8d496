"""triage on one tombstone, and on 100 MB logs that hide the same tombstone."""

import random
import string
import sys

from edgekit import triage
from tests.benchmarks.harness import Row, call, command, program
from tests.diagnose.test_triage import DRESSINGS, TOMBSTONE

CRASH = DRESSINGS["threadtime"](TOMBSTONE)
WORDS = "failed error not found input size layer load model open session invalid type the for"


def logcat(megabytes, sorts_of_line):
    """Lines drawn from that many templates, whose numbers and ids vary. None: no two alike."""
    chance = random.Random(0)
    made = ["".join(chance.choices(string.ascii_lowercase, k=7)) for _ in range(20_000)]
    vocabulary = made + WORDS.split() * 200

    def template():
        return "{}: {} {} {} {} {} {}".format(*chance.choices(vocabulary, k=7))

    templates = [template() for _ in range(sorts_of_line or 0)]
    lines = [
        f"02-03 10:11:12.{n % 1000:03} {n % 9973:5} {n % 997:5} W "
        f"{chance.choice(templates) if templates else template()} id={n:08x}\n"
        for n in range(megabytes * 10_200)
    ]
    lines.insert(len(lines) * 2 // 3, CRASH)
    return "".join(lines)


def run(folder):
    small = folder / "tombstone.txt"
    small.write_text(CRASH)
    yield Row(
        "`edgekit triage`, one tombstone (to be within 3x of the peer)",
        command(program("edgekit"), "triage", small, repeats=7),
        '`python -c "import numpy"`',
        command(sys.executable, "-c", "import numpy", repeats=7),
    )
    yield Row("`triage`, one tombstone, in Python", call(lambda: triage(CRASH)))
    for megabytes, sorts in ((10, 20_000), (100, 20_000), (100, None)):
        path = folder / "logcat.txt"
        path.write_text(logcat(megabytes, sorts))
        found = triage(path).findings == triage(CRASH).findings
        yield Row(
            f"`edgekit triage`, {path.stat().st_size / 1e6:.0f} MB logcat, "
            + (f"{sorts:,} sorts of line" if sorts else "no two lines alike"),
            command(program("edgekit"), "triage", path, repeats=1),
            result="finds the crash and nothing else" if found else "WRONG findings",
        )
