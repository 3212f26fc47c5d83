from aewc.store.files import cache_folder, replacing
from aewc.store.output import MANIFEST, OutputFolder
from aewc.store.runs import ENCODER, RUN_ENTRIES, StoredRun, read_json, write_json, write_run
from aewc.store.studies import Entry, StudyFolder

__all__ = [
    "ENCODER",
    "MANIFEST",
    "RUN_ENTRIES",
    "Entry",
    "OutputFolder",
    "StoredRun",
    "StudyFolder",
    "cache_folder",
    "read_json",
    "replacing",
    "write_json",
    "write_run",
]
