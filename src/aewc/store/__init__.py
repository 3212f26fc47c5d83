from aewc.store.drafts import MANIFEST, drafting, settle_abandoned_drafts
from aewc.store.files import cache_folder, replacing
from aewc.store.output import OutputFolder, check_shared_folder, check_writable
from aewc.store.runs import (
    AFTER_REPAIR,
    ENCODER,
    RUN_ENTRIES,
    StoredRun,
    read_json,
    write_json,
    write_run,
)
from aewc.store.studies import Entry, StudyFolder

__all__ = [
    "AFTER_REPAIR",
    "ENCODER",
    "MANIFEST",
    "RUN_ENTRIES",
    "Entry",
    "OutputFolder",
    "StoredRun",
    "StudyFolder",
    "cache_folder",
    "check_shared_folder",
    "check_writable",
    "drafting",
    "read_json",
    "replacing",
    "settle_abandoned_drafts",
    "write_json",
    "write_run",
]
