"""Install spaCy's small English model into the environment of the Python that runs this.

The model is not on PyPI. This tries spaCy's own download, then conda-forge's package. If neither
can be had it says so and still exits with 0, since only the syntactic trigger needs the model.
"""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

MODEL = "en_core_web_sm"
CONDA_PACKAGE = f"spacy-model-{MODEL}"
CONDA_PROGRAMS = ("micromamba", "mamba", "conda")
DOWNLOAD_SECONDS = 45
CONDA_SECONDS = 240


def succeeds(command: list[str], seconds: float) -> bool:
    try:
        subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, check=True
        )
    except OSError, subprocess.SubprocessError:
        return False
    return True


def model_loads() -> bool:
    # In a new process, which sees what has been installed since this one started.
    return succeeds([sys.executable, "-c", f"import spacy; spacy.load({MODEL!r})"], 120)


def install_with_spacy() -> bool:
    return succeeds([sys.executable, "-m", "spacy", "download", MODEL], DOWNLOAD_SECONDS)


def install_from_conda_forge() -> bool:
    program = next(filter(None, map(shutil.which, CONDA_PROGRAMS)), None)
    if program is None:
        return False
    with tempfile.TemporaryDirectory() as scratch:
        prefix = Path(scratch, "model")
        create = [program, "create", "--yes", "--no-deps", "--prefix", str(prefix)]
        channel = ["--override-channels", "--channel", "conda-forge"]
        if not succeeds([*create, *channel, CONDA_PACKAGE], CONDA_SECONDS):
            return False
        # With no Python in the prefix, the programs differ in where they put the package.
        # spaCy finds a model by its metadata, so the .dist-info folder beside it goes along.
        folders = [
            folder
            for module in prefix.glob(f"**/{MODEL}/__init__.py")
            for folder in module.parents[1].glob(f"{MODEL}*")
        ]
        for folder in folders:
            target = Path(sysconfig.get_path("purelib"), folder.name)
            shutil.copytree(folder, target, dirs_exist_ok=True)
    return bool(folders)


def main() -> None:
    if model_loads():
        return
    for source, install in (
        ("spaCy", install_with_spacy),
        ("conda-forge", install_from_conda_forge),
    ):
        if install() and model_loads():
            print(f"Installed {MODEL} from {source}.")
            return
    print(
        f"Could not install spaCy's model {MODEL}. Without it, the syntactic trigger takes only "
        f"the built-in prompts or a file of pairs. To try again: python -m spacy download {MODEL}",
        file=sys.stderr,
    )


if __name__ == "__main__":
    main()
