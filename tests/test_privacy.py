"""Two of the runtimes come with telemetry, and neither may be switched on."""

import os
import re
import subprocess
import sys

import pytest

from edgekit.cases import null_output


@pytest.mark.parametrize("api", ["session", "module"])
def test_mnn_tools_is_never_loaded(api, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    run = null_output.run(null_output.Settings(opset=10, api=api, size=32))
    imported = re.findall(r"^import time:.*\| +(\S+)$", run.outcome.log, re.MULTILINE)
    assert run.verdict == "matches"
    assert {"MNN", "_tools"} <= set(imported)
    assert not [name for name in [*imported, *sys.modules] if name.startswith("MNN.tools")]


def test_onnxruntime_creates_no_device_id_or_event_store(tmp_path):
    variables = {
        key: value for key, value in os.environ.items() if not re.match("ORT_|XDG_|CI$", key)
    }
    code = "from edgekit.cases import staleness; staleness.detections('moving')"
    subprocess.run(
        [sys.executable, "-c", code], env=variables | {"HOME": str(tmp_path)}, check=True
    )
    assert list(tmp_path.iterdir()) == []
