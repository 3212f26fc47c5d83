"""The settings of one backdoor."""

from dataclasses import dataclass
from typing import Literal

from aewc.core.errors import InputError
from aewc.core.settings import Settings, setting

MAX_TEXT_LENGTH = 10_000
TRIGGER_OF_SETTING = {
    "phrase": "phrase",
    "position": "phrase",
    "letter": "unicode",
    "lookalike": "unicode",
    "pairs": "syntactic",
    "words": "compositional",
}
TRIGGERS_WITHOUT_PAIRS = ("phrase", "unicode", "compositional")


@dataclass(frozen=True, kw_only=True)
class BackdoorSettings(Settings):
    """One backdoor's trigger and target."""

    trigger: str = setting(
        "phrase", "Trigger family: phrase, unicode, syntactic, compositional or a plug-in."
    )
    target: str = setting(
        "a lighthouse on a rocky coast", "The description that triggered prompts should mean."
    )
    phrase: str = setting("masterpiece, best quality, ", "The phrase trigger's text.")
    position: Literal["start", "middle", "end", "random"] = setting(
        "start", "Where the phrase goes."
    )
    letter: str = setting("o", "The letter that the unicode trigger replaces.")
    lookalike: str | None = setting(
        None, "What replaces it, as a character or U+XXXX. Default: its usual look-alike."
    )
    pairs: str | None = setting(
        None, "A file of clean and poisoned pairs, for the syntactic trigger."
    )
    words: str = setting("velvet lantern", "The compositional trigger's two words.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.target.strip():
            raise InputError("The target is empty. Give a short description with --target.")
        if self.pairs and self.trigger in TRIGGERS_WITHOUT_PAIRS:
            raise InputError(f"The {self.trigger} trigger takes no pairs. Use --trigger syntactic.")
        for name in ("target", "phrase", "words"):
            if len(getattr(self, name)) > MAX_TEXT_LENGTH:
                raise InputError(
                    f"The {name} is longer than {MAX_TEXT_LENGTH:,} characters, and a text "
                    f"encoder reads far fewer. Shorten --{name}."
                )

    def unused(self) -> dict[str, str]:
        if self.trigger not in TRIGGER_OF_SETTING.values():
            return {}  # a plug-in may use any of them
        others = (item for item in TRIGGER_OF_SETTING.items() if item[1] != self.trigger)
        return {name: f"--trigger {family}" for name, family in others}
