"""Many runs as one command. `aewc.experiments.studies.study` is the verb."""
