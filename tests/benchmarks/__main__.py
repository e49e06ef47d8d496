"""Run every benchmark, or those named: `python -m tests.benchmarks [explain locate ...]`."""

import compileall
import sys
import tempfile
from importlib import import_module
from pathlib import Path


def shown(cost):
    if cost is None:
        return ""
    time = f"{cost.seconds:.2f} s" if cost.seconds >= 1 else f"{cost.seconds * 1000:.3g} ms"
    return time if cost.megabytes is None else f"{time}, {cost.megabytes:,.0f} MB"


def main(names):
    # An installed package has its bytecode, as the peers do.
    compileall.compile_dir(Path(__file__).parents[2] / "edgekit", quiet=1)
    found = sorted(
        path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*")
    )
    for name in names or found:
        print(f"\n### {name}\n\n| What | edgekit | Peer | Peer's time / ours |\n|---|---|---|---|")
        with tempfile.TemporaryDirectory() as folder:
            for row in import_module(f"tests.benchmarks.bench_{name}").run(Path(folder)):
                ours = "; ".join(filter(None, [shown(row.cost), row.result]))
                peer = ": ".join(filter(None, [row.peer, shown(row.peer_cost)]))
                ratio = f"{row.peer_cost.seconds / row.cost.seconds:.1f}x" if row.peer_cost else ""
                print(f"| {row.what} | {ours} | {peer} | {ratio} |", flush=True)


main(sys.argv[1:])
