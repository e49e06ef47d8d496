import json

import numpy as np
import pytest

from edgekit import locate
from edgekit.runtimes import support
from tests.benchmarks import operators
from tests.diagnose.locate.networks import parsed


def test_the_docs_show_the_saved_table():
    saved = json.loads(operators.TABLE.read_text())
    assert operators.DOCS.read_text().endswith(operators.markdown(saved))


def test_onnxruntime_against_itself_raised_no_alarm():
    outcomes = {kind for kinds in support.table("onnxruntime")[1].values() for kind in kinds}
    assert outcomes == {"clean", "unexplained"}


@pytest.mark.parametrize(("runtime", "op_type"), [("mnn", "Shrink"), ("ncnn", "Softsign")])
def test_the_table_agrees_with_the_runtime(runtime, op_type):
    model = parsed(f"g (float[5] x) => (float[5] y) {{ y = {op_type}(x) }}")
    report = locate(model, runtime, inputs=np.linspace(-2, 2, 5))
    outcome = report.findings[0].kind if report.findings else report.verdict
    assert outcome in support.table(runtime)[1][op_type]
