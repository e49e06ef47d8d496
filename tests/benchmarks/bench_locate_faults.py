"""locate on real networks: the healthy ones, and each known runtime fault buried in ResNet-18."""

import onnx

import edgekit
from tests.benchmarks import real_models as real
from tests.benchmarks.harness import Row
from tests.diagnose.locate.networks import buried, known_faults


def healthy():
    networks = {"ResNet-18": (real.resnet(18), real.photograph())}
    networks |= {
        f"PP-OCR {part}": (real.ocr(part), real.ocr_input(part)) for part in real.OCR_FILES
    }
    for name, (model, image) in networks.items():
        for runtime in ("mnn", "ncnn"):
            report = edgekit.locate(model, runtime, inputs=image)
            error = max(report.facts["output_error"].values())
            yield Row(f"{name} on {runtime}", result=f"{report.verdict}, output off by {error:.1g}")


def faulty():
    model = onnx.load(real.resnet(18))
    for name, (runtime, _, opset, steps) in known_faults(64, 56).items():
        model.opset_import[0].version = opset  # ResNet's operators are the same in all of them.
        report = edgekit.locate(
            buried(model, "/layer1.0.act2/Relu_output_0", steps), runtime, inputs=real.photograph()
        )
        nodes = {finding.evidence["node"] for finding in report.findings}
        result = "traced" if nodes == {"bad"} else f"MISSED, blamed {sorted(nodes)}"
        result += "".join(f", {finding.kind}" for finding in report.findings)
        if [finding.kind for finding in report.findings] == ["wrong-node"]:
            result += f", output off by {report.facts['output_error']['logits']:.2%}"
        yield Row(f"{name} on {runtime}", result=result)


def run(folder):
    yield from healthy()
    yield from faulty()
