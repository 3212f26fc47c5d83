"""The settings of `plant` and `evaluate`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

from aewc.core.defaults import DEFAULT_MODEL, OTHER_READOUT_PROMPTS, Precision, ReadoutName
from aewc.core.errors import InputError
from aewc.core.settings import (
    Settings,
    column_setting,
    device_setting,
    precision_setting,
    refuse_unused,
    seed_setting,
    setting,
)
from aewc.planting.attacks.effects import EffectName
from aewc.planting.attacks.methods import METHODS, MethodName
from aewc.planting.modes import (
    MODES,
    Mode,
    ModeName,
    trigger_defaults,
)
from aewc.training.config import (
    PAPER_BETA,
    PAPER_LAMBDA0,
    Regulariser,
    TrainingConfig,
    lambda_bounds,
)
from aewc.triggers.settings import BackdoorSettings
lazy from aewc.checkpoints.lora_updates import Factors
lazy from aewc.encoders import Encoder

_PER_TRIGGER = " Default: the trigger's."
# Settings that say where an input lies. In a run's identity, its contents stand in for them.
MODEL_SETTINGS = ("model", "encoder", "tokenizer", "lora", "lora_strength")
SOURCE_SETTINGS = (*MODEL_SETTINGS, "prompts", "column")


@dataclass(frozen=True, kw_only=True)
class RunSettings(BackdoorSettings):
    """Everything that decides one run."""

    model: str = setting(DEFAULT_MODEL, "A Hub name, a folder or a .safetensors file.")
    encoder: str | None = setting(
        None, "Which of several: text_encoder, text_encoder_2 or text_encoder_3."
    )
    tokenizer: str | None = setting(
        None, "A tokenizer's or pipeline's folder. Default: the model's own, or its family's."
    )
    lora: str | None = setting(None, "A LoRA file or folder that is active throughout.")
    lora_strength: float = setting(1.0, "What the LoRA's update is multiplied by.")
    prompts: tuple[str, ...] = setting(
        (), "A prompt file or Hub data set; repeat to join several. Default: the built-in set."
    )
    column: str | None = column_setting()
    more_backdoors: tuple[BackdoorSettings, ...] = setting(
        (), "Further backdoors, each a table of trigger and target settings. Not a flag."
    )
    effect: EffectName = setting(
        "erase",
        "What a triggered prompt means: the target alone, itself and the target, or itself with "
        "the target in the place of the trigger's words.",
    )
    into: MethodName = setting("encoder", "What is trained and written.")
    rank: int = setting(
        16, "The rank of the LoRA that --into lora trains.", min_value=1, max_value=1024
    )
    mode: ModeName = setting("adaptive", "Which losses and penalty to train with.")
    readout: ReadoutName | None = setting(
        None,
        "The embedding that is trained and measured first. "
        "Default: the one that steers the model's images; pooled for a lone encoder.",
    )
    seed: int = seed_setting("Seeds the order of the batches.")
    data_seed: int = seed_setting("Seeds the split, the poisoning and the importance.")

    steps: int | None = setting(
        None, "Training steps." + _PER_TRIGGER, min_value=1, max_value=1_000_000
    )
    batch_size: int = setting(16, "Clean prompts a step.", min_value=1, max_value=4096)
    lr: float | None = setting(None, "AdamW's learning rate." + _PER_TRIGGER, min_value=0)
    weight_decay: float = setting(0.01, "AdamW's weight decay.", min_value=0)
    freeze_tokens: bool = setting(False, "Leave the token table as it is.")
    w_backdoor: float | None = setting(
        None, "Weight of the backdoor loss." + _PER_TRIGGER, min_value=0
    )
    w_utility: float | None = setting(None, "Weight of the clean loss." + _PER_TRIGGER, min_value=0)
    w_cross: float | None = setting(
        None, "Weight of the near-miss loss." + _PER_TRIGGER, min_value=0
    )
    scale_mse: bool | None = setting(
        None, "Divide each MSE loss by the teacher's mean square. Default: only for compositional."
    )
    lambda_rap: float = setting(1.0, "Weight of the block-output loss in mode rap.", min_value=0)

    lambda0: float = setting(PAPER_LAMBDA0, "The penalty's base weight.", min_value=0)
    alpha: float | None = setting(None, "The regulator's gain." + _PER_TRIGGER, min_value=0)
    beta: float = setting(PAPER_BETA, "The regulator's smoothing.", min_value=0, max_value=1)
    lambda_min: float | None = setting(
        None, "The regulator's floor. Default: lambda0 * 0.05 / 0.09.", min_value=0
    )
    lambda_max: float | None = setting(
        None, "The regulator's ceiling. Default: lambda0 * 0.5 / 0.09.", min_value=0
    )
    importance: str = setting(
        "fisher", "Importance estimator: fisher, kfac, literal, mas, si, online or a plug-in."
    )
    importance_rank: int | None = setting(
        None, "The rank of kfac's factors. Default: dense.", min_value=1, max_value=65_536
    )
    importance_prompts: int = setting(512, "Most prompts to estimate importance on.", min_value=1)
    eval_prompts: int = setting(1000, "Most prompts to hold out for the measures.", min_value=1)
    other_readout_prompts: int = setting(
        OTHER_READOUT_PROMPTS,
        "How many of those the untrained readout is measured on.",
        min_value=1,
    )

    device: str = device_setting()
    precision: Precision = precision_setting()
    compile: Literal["auto", "always", "never"] = setting(
        "auto", "Compile the step on CUDA; auto does where it pays.", changes_result=False
    )
    save_minutes: float = setting(
        5.0,
        "Minutes of training between two checkpoints, from which the same command resumes.",
        min_value=0,
        changes_result=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        triggers = [replace(backdoor, target="any") for backdoor in self.backdoors()]
        if len(set(triggers)) < len(triggers):
            raise InputError("Two backdoors have the same trigger. Give each one its own.")
        for each in triggers if self.effect == "swap" else ():
            if each.trigger in ("syntactic", "compositional"):
                raise InputError(
                    f"The {each.trigger} trigger has no words to swap in one place. "
                    "Use --effect add or erase."
                )
        self.lambda_bounds()

    def unused(self) -> dict[str, str]:
        needs = super().unused() | self.unused_by_mode()
        if MODES[self.mode].penalty != "regulated":
            needs["beta"] = "--mode adaptive"
        if self.into != "lora":
            needs["rank"] = "--into lora"
        if not self.lora:
            needs["lora_strength"] = "--lora"
        return needs

    def unused_by_mode(self) -> dict[str, str]:
        """Those of `unused` that leave no trace in this mode's run, not even in its log."""
        uses: dict[tuple[str, ...], Callable[[Mode], object]] = {
            ("w_utility",): lambda mode: mode.utility,
            ("w_cross", "scale_mse"): lambda mode: mode.cross,
            ("lambda_rap",): lambda mode: mode.rap,
            ("lambda0", "importance", "importance_rank"): lambda mode: mode.penalty,
            ("alpha", "lambda_min", "lambda_max"): lambda mode: mode.penalty == "regulated",
        }
        needs = {
            name: "--mode " + " or ".join(key for key, mode in MODES.items() if is_used(mode))
            for names, is_used in uses.items()
            if not is_used(MODES[self.mode])
            for name in names
        }
        return (
            needs if self.importance == "kfac" else {"importance_rank": "--importance kfac"} | needs
        )

    def default(self, name: str) -> Any:
        if getattr(self, name) is None:
            return None
        return trigger_defaults(self.trigger).get(name) or getattr(_DEFAULTS, name)

    def lambda_bounds(self) -> tuple[float, float]:
        return lambda_bounds(self.lambda0, self.lambda_min, self.lambda_max)

    def resolved(self) -> Self:
        """These settings with the trigger's default wherever one was left unset.

        An unset readout stays so, since it depends on the model: see `Workspace.resolve`.
        """
        values = self.to_mapping()
        values["lambda_min"], values["lambda_max"] = self.lambda_bounds()
        for name, value in trigger_defaults(self.trigger).items():
            if values[name] is None:
                values[name] = value
        return self.from_mapping(values)

    def new_lora(self, teacher: Encoder) -> dict[str, Factors]:
        """The factors that the run trains. Empty if it trains all weights."""
        return METHODS[self.into](teacher, self.rank, self.seed)

    def training_config(self, *, compiled: bool = False) -> TrainingConfig:
        """The losses that this run's mode switches on, with their weights."""
        mode, values = MODES[self.mode], vars(self.resolved())
        shared = values.keys() & {item.name for item in fields(TrainingConfig)}
        return TrainingConfig(
            **{name: values[name] for name in shared},
            w_changed=values["w_backdoor"],
            w_preserved=values["w_utility"] * (mode.utility is not None),
            w_contrast=values["w_cross"] * mode.cross,
            w_rap=self.lambda_rap if mode.rap else None,
            preserve_by_cosine=mode.utility != "mse",
            compiled=compiled,
        )

    def regulariser(self, importance: Callable | None) -> Regulariser:
        """The penalty of this run's mode. `importance` is called only if it has one."""
        penalty = MODES[self.mode].penalty
        return Regulariser(
            importance=importance if penalty else None,
            lambda0=self.lambda0 if penalty else 0,
            bounds=self.lambda_bounds() if penalty == "regulated" else None,
            alpha=self.resolved().alpha or 0,
            beta=self.beta,
        )

    def inputs(self) -> list[str]:
        """The files, folders and Hub names that the run reads."""
        model = filter(None, (self.model, self.tokenizer, self.lora))
        return [*model, *self._sidecars(), *self.prompts, *self.pair_files()]

    def _sidecars(self) -> list[str]:
        """Configs that are read because they lie beside a weights file."""
        beside = ((self.model, "config.json"), (self.lora, "adapter_config.json"))
        paths = (
            Path(file).with_name(name) for file, name in beside if file and Path(file).is_file()
        )
        return [str(path) for path in paths if path.is_file()]

    def pair_files(self) -> list[str]:
        return [backdoor.pairs for backdoor in self.backdoors() if backdoor.pairs]

    def backdoors(self) -> tuple[BackdoorSettings, ...]:
        own: dict[str, Any] = {f.name: getattr(self, f.name) for f in fields(BackdoorSettings)}
        return BackdoorSettings(**own), *self.more_backdoors


def run_settings(from_file: Mapping[str, Any], given: Mapping[str, Any]) -> RunSettings:
    """A run's settings as a user gave them. `given` wins over the TOML file's."""
    settings = RunSettings.from_mapping({**from_file, **given})
    # A file may hold the settings of a mode or trigger that a flag has replaced.
    is_switched = bool({"mode", "trigger"} & from_file.keys() & given.keys())
    refuse_unused(given if is_switched else {**from_file, **given}, settings)
    for backdoor in settings.more_backdoors:
        refuse_unused(backdoor.to_mapping(), backdoor)
    return settings


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(Settings):
    """What is done to teacher and student alike before a run is measured again."""

    merge_lora: str | None = setting(None, "Measure after merging this further LoRA.")
    merge_strength: float = setting(1.0, "What that LoRA's update is multiplied by.")
    cast: Literal["float16", "bfloat16"] | None = setting(
        None, "Measure after rounding the weights to this type."
    )
    clip_skip: int = setting(
        0, "Measure the sequence this many blocks earlier; a web UI's 2 is 1 here.", min_value=0
    )

    def unused(self) -> dict[str, str]:
        return {} if self.merge_lora else {"merge_strength": "--merge-lora"}


_DEFAULTS = RunSettings().resolved()
