from aewc.executors.launch import execute, runs_in_this_process
from aewc.executors.worker import Job, Outcome, holding

__all__ = ["Job", "Outcome", "execute", "holding", "runs_in_this_process"]
