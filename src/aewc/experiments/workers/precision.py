"""What `--precision auto` means in a folder that several machines fill."""

from pathlib import Path

from filelock import FileLock

from aewc.core.defaults import Precision
from aewc.core.errors import InputError
from aewc.encoders.devices import pick_device, pick_precision
from aewc.store.drafts import MANIFEST, atomic_write
from aewc.store.runs import read_json, write_json

_RECORD = "precision.json"


def shared_precision(folder: Path, requested: Precision, device: str) -> Precision:
    """The precision to train in. `auto` is that of the folder's first run, so all seeds match."""
    if requested != "auto":
        return requested
    with FileLock(folder / f".{_RECORD}.lock"):
        if not (folder / _RECORD).is_file():
            chosen = _of_earlier_runs(folder) or pick_precision("auto", pick_device(device))
            with atomic_write(folder / _RECORD) as draft:
                write_json(draft, {"auto": chosen})
        return read_json(folder / _RECORD)["auto"]


def _of_earlier_runs(folder: Path) -> str | None:
    manifests = map(read_json, folder.glob(f"runs/*/{MANIFEST}"))
    used = {m["training"]["precision"] for m in manifests if m["settings"]["precision"] == "auto"}
    if len(used) > 1:
        raise InputError(
            f"{folder} mixes runs in float32 and bfloat16 under --precision auto. "
            "Give --precision float32 or bfloat16, which trains them again alike."
        )
    return next(iter(used), None)
