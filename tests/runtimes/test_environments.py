import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgekit import InputError, progress
from edgekit.runtimes import environments
from edgekit.runtimes.environments import MissingRuntime, cached, environment


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, and no source of packages but one local wheel."""
    with zipfile.ZipFile(tmp_path / "ncnn-0.1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("ncnn/__init__.py", "")
        wheel.writestr(
            "ncnn-0.1.dist-info/METADATA", "Metadata-Version: 2.1\nName: ncnn\nVersion: 0.1"
        )
        wheel.writestr("ncnn-0.1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("ncnn-0.1.dist-info/RECORD", "")
    for name, value in {"OFFLINE": 1, "FIND_LINKS": tmp_path, "CACHE_DIR": tmp_path / "uv"}.items():
        monkeypatch.setenv(f"UV_{name}", str(value))
    monkeypatch.setenv("EDGEKIT_CACHE", str(tmp_path / "my cache"))
    return tmp_path / "my cache"


def entries(cache):
    return [path.name for path in cache.glob("*/*")]


def test_a_pin_is_installed_once_with_a_message(cache):
    messages = []
    with progress.listening(messages.append):
        first, second = environment("ncnn==0.1"), environment(" NCNN == 0.1")
    assert first == second
    assert [message[:19] for message in messages if message] == ["Installing ncnn 0.1"]
    assert list(cache.glob("*/ncnn-0.1/ncnn/__init__.py"))


def test_a_failed_install_leaves_the_cache_sound(cache):
    with pytest.raises(MissingRuntime, match=r"could not install ncnn==0\.2"):
        environment("ncnn==0.2")
    assert entries(cache) == []
    assert environment("ncnn==0.1").version == "0.1"


def test_a_cancelled_install_leaves_the_cache_sound(cache):
    def cancel_while_waiting(message):
        if not message:
            raise progress.Cancelled

    with pytest.raises(progress.Cancelled), progress.listening(cancel_while_waiting):
        environment("ncnn==0.1")
    assert entries(cache) == []


def test_concurrent_installs_agree(cache):
    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(cached, ["ncnn"] * 4, ["0.1"] * 4))
    assert (folder / "ncnn" / "__init__.py").exists()
    assert entries(cache) == ["ncnn-0.1"]


@pytest.mark.parametrize("spec", ["tflite", "ncnn>=1", "ncnn==../x", "ncnn==1 --help", ""])
def test_a_bad_spec_lists_the_choices(spec):
    with pytest.raises(InputError, match="choose from onnxruntime, ncnn, mnn, rknn"):
        environment(spec)


def test_a_missing_runtime_is_named(monkeypatch):
    monkeypatch.setattr(environments, "find_spec", lambda _: None)
    with pytest.raises(MissingRuntime, match="MNN is not installed"):
        environment("mnn")


def test_a_runtime_from_a_distribution_of_another_name_is_found(monkeypatch):
    monkeypatch.setattr(environments, "installed_version", lambda _: None)
    assert environment("onnxruntime").variables == {}
