from aewc.store.files import cache_folder, replacing
from aewc.store.output import MANIFEST, OutputFolder
from aewc.store.runs import ENCODER, RUN_ENTRIES, StoredRun, write_run

__all__ = [
    "ENCODER",
    "MANIFEST",
    "RUN_ENTRIES",
    "OutputFolder",
    "StoredRun",
    "cache_folder",
    "replacing",
    "write_run",
]
