from aewc.executors.launch import execute, runs_in_this_process
from aewc.executors.precision import shared_precision
from aewc.executors.worker import Job, Outcome, holding

__all__ = ["Job", "Outcome", "execute", "holding", "runs_in_this_process", "shared_precision"]
