"""These run against the installed package. scripts/test-package.sh installs it first."""

from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def in_an_empty_directory(tmp_path, monkeypatch):
    project = tmp_path / "café project"
    project.mkdir()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(project)
    monkeypatch.syspath_prepend(project)


@pytest.fixture
def example():
    """The source of a file under examples/, with any planted change."""

    def read(name, right="", wrong=""):
        source = (Path(__file__).parents[2] / "examples" / name).read_text()
        assert right in source
        return source.replace(right, wrong, 1)

    return read
