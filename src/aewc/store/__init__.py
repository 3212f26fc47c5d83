"""What aewc keeps on disk: output folders, the files of runs and studies, and the cache."""

from aewc.store.runs import StoredRun

__all__ = ["StoredRun"]
