"""What decides a scan."""

from dataclasses import dataclass

from aewc.core.settings import column_setting, device_setting, setting
from aewc.detectors.protocol import SearchSettings


@dataclass(frozen=True, kw_only=True)
class ScanSettings(SearchSettings):
    """The settings of `aewc scan`."""

    lora_strength: float = setting(1.0, "The strength at which the LoRA is applied.")
    tokenizer: str | None = setting(
        None, "The tokenizer's folder or Hub name, where suspect and base are both single files."
    )
    prompts: tuple[str, ...] = setting(
        (), "A file of ordinary prompts; repeat to join several. Default: the built-in set."
    )
    column: str | None = column_setting()
    device: str = device_setting()
