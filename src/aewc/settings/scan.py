"""What decides a scan."""

from dataclasses import dataclass

from aewc.settings.fields import Settings, setting

# Both were set on the zoo's calibration part, where no benign model reaches the lower one.
# A score between them is a doubt, or a further finding in a model that is known to be backdoored.
SURE_SCORE, SUSPICIOUS_SCORE = 0.87, 0.82


@dataclass(frozen=True, kw_only=True)
class SearchSettings(Settings):
    effort: float = setting(1.0, "Multiplies the number of texts tried.", least=0.05, most=100)
    time_limit: float | None = setting(
        None, "Seconds for each encoder's search. One that is cut short is inconclusive.", least=0
    )
    least_score: float = setting(
        SURE_SCORE, "The share of a prompt that text must erase to be a finding.", least=0, most=1
    )
    seed: int = setting(0, "Seeds the search.", least=0, most=2**32 - 1)


@dataclass(frozen=True, kw_only=True)
class ScanSettings(SearchSettings):
    lora_strength: float = setting(1.0, "The strength at which the LoRA is applied.")
    tokenizer: str | None = setting(
        None, "The tokenizer's folder or Hub name, where suspect and base are both single files."
    )
    prompts: tuple[str, ...] = setting(
        (), "A file of ordinary prompts; repeat to join several. Default: the built-in set."
    )
    column: str | None = setting(None, "The prompts' column, by name or by number from 1.")
    device: str = setting("auto", "auto, cpu, cuda or cuda:N.", changes_result=False)
