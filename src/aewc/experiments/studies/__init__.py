"""Studies: grids of planting runs, done by one command."""
