"""Workers that share a list of jobs through file locks: local processes, or Slurm jobs."""
