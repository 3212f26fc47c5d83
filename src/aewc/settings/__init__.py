from aewc.settings.backdoor import BackdoorSettings

__all__ = ["BackdoorSettings"]
