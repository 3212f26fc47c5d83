import runpy
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "install_spacy_model.py"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Runs the script with stand-ins for its programs. Returns the commands that it ran."""

    def run_script(conda):
        commands = []

        def run(command, **_):
            commands.append(command)
            if "create" in command:
                prefix = Path(command[command.index("--prefix") + 1])
                for name in ("en_core_web_sm/__init__.py", "en_core_web_sm-3.dist-info/METADATA"):
                    (prefix / name).parent.mkdir(parents=True)
                    (prefix / name).touch()
            elif "download" in command:
                raise subprocess.TimeoutExpired(command, 1)
            elif not (tmp_path / "en_core_web_sm").exists():
                raise subprocess.CalledProcessError(1, command)

        monkeypatch.setattr("subprocess.run", run)
        monkeypatch.setattr("shutil.which", lambda name: conda if name == conda else None)
        monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
        runpy.run_path(str(SCRIPT), run_name="__main__")
        return commands

    return run_script


def test_does_nothing_if_the_model_loads(install, tmp_path):
    (tmp_path / "en_core_web_sm").mkdir()
    assert len(install(conda="mamba")) == 1


def test_falls_back_on_conda_forge(install, tmp_path, capsys):
    install(conda="mamba")
    assert (tmp_path / "en_core_web_sm-3.dist-info" / "METADATA").exists()
    assert "from conda-forge" in capsys.readouterr().out


def test_says_so_and_goes_on_if_nothing_works(install, capsys):
    install(conda=None)
    assert "Could not install" in capsys.readouterr().err
