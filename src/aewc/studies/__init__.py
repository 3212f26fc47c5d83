"""Many runs as one command. `aewc.studies.study` is the verb."""
