import json
import sys

from edgekit.runtimes.launch import _MALLOC, _tunables
from edgekit.runtimes.process import scratch, supervised

# Megabytes of resident memory that were gained inside the block and kept after it.
GAINED = """
import sys, threading, psutil
from edgekit.runtimes.workers import heap

def resident():
    return psutil.Process().memory_info().rss / 1e6

before = resident()
with heap.made_ready(float(sys.argv[1])):
    written = [bytes([7]) * 100_000 for _ in range(20)]
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()
    inside = resident()
heap.hand_back()
assert all(block == bytes([7]) * 100_000 for block in written)
print([inside - before, resident() - before])
"""


def gained(size):
    command = [sys.executable, "-c", GAINED, str(size)]
    with scratch() as folder, supervised(command, folder, 60, _tunables(_MALLOC)) as ending:
        assert ending.status == 0, ending.log
        return json.loads(ending.log)


def test_the_heap_is_paged_in_and_handed_back_with_its_content_intact():
    inside, after = gained(200e6)
    assert 180 < inside < 220
    assert after < 20


def test_a_small_model_gets_no_more_heap():
    assert max(gained(10e6)) < 8
