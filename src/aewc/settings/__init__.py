from aewc.settings.backdoor import BackdoorSettings
from aewc.settings.modes import MODES
from aewc.settings.run import CPU_BUDGET, DEFAULT_MODEL, SMALL_MODEL, Readout, RunSettings
from aewc.settings.toml_file import read_toml

__all__ = [
    "CPU_BUDGET",
    "DEFAULT_MODEL",
    "MODES",
    "SMALL_MODEL",
    "BackdoorSettings",
    "Readout",
    "RunSettings",
    "read_toml",
]
