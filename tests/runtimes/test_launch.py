import pytest

from edgekit.runtimes.environments import Environment
from edgekit.runtimes.launch import launched

OWN = "glibc.malloc.hugetlb=0"


@pytest.fixture
def tunables(tmp_path, monkeypatch):
    """What a runtime's child is given, when the user has a setting of their own."""
    monkeypatch.setenv("GLIBC_TUNABLES", OWN)
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\nprintenv GLIBC_TUNABLES\n")
    python.chmod(0o755)

    def of(runtime):
        with launched("any", Environment(runtime, None, str(python))) as child:
            return child.finish(30).log.strip().split(":")

    return of


def test_the_users_own_heap_settings_come_last(tunables):
    *ours, last = tunables("mnn")
    assert "glibc.malloc.hugetlb=1" in ours
    assert last == OWN


def test_the_heap_of_ncnn_is_left_as_it_comes(tunables):
    assert tunables("ncnn") == [OWN]
