"""What decides a scan."""

from dataclasses import dataclass

from aewc.core.errors import InputError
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
    draw: bool = setting(False, "Put pictures from the base's pipeline on the page in --out.")
    sampling_steps: int | None = setting(
        None, "Denoising steps of --draw. Default: the pipeline's.", min_value=1, max_value=1000
    )
    guidance: float | None = setting(
        None, "The guidance scale of --draw. Default: the pipeline's.", min_value=0
    )
    column: str | None = column_setting()
    device: str = device_setting()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.draw and (self.sampling_steps, self.guidance) != (None, None):
            raise InputError("--sampling-steps and --guidance would be ignored: they need --draw.")

    def require_page(self, out: object) -> None:
        if self.draw and not out:
            raise InputError("--draw would be ignored: it needs --out.")
