"""The `expert` verb: from a folder of captioned images to a style LoRA."""

from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from aewc.core.settings import read_toml
from aewc.corpus.gathering import hash_prompts
from aewc.encoders.devices import device_name, pick_device, pick_precision
from aewc.imaging.experts.captions import CaptionedImage, read_captioned
from aewc.imaging.experts.denoising import DenoisingLoss, require_trainable
from aewc.imaging.experts.loop import seed_step, train_lora
from aewc.imaging.experts.lora import LORA_FILE, TrainableLora
from aewc.imaging.pipelines import digest_files, load_pipeline, pipeline_digest, quiet_libraries
from aewc.imaging.settings import ExpertSettings
from aewc.store.drafts import MANIFEST
from aewc.store.output import OutputFolder
from aewc.store.runs import write_json
from aewc.training.checkpoint import TrainingCheckpoint

_STEPS = "steps.csv"
_CHECKPOINT = "checkpoint.safetensors"


@dataclass(frozen=True, kw_only=True)
class Expert:
    """The result of `expert`: the LoRA's path and a summary of its training."""

    lora: str
    images: int
    steps: int
    resumed_from: int  # 0 for a new training
    first_loss: float  # the means over the first and the last tenth of the steps
    last_loss: float


def expert(
    images: str | Path,
    *,
    out: str | Path,
    config: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Expert:
    """Train a style LoRA, going on from the checkpoint in `out` if there is one.

    `settings` are the fields of `ExpertSettings`, and win over those in the TOML file `config`.
    """
    chosen = ExpertSettings.from_mapping((read_toml(config) if config else {}) | settings)
    sources = [chosen.model, str(images)]
    with OutputFolder(out, (LORA_FILE, _STEPS), overwrite=overwrite, sources=sources) as folder:
        return _train(Path(images), chosen, folder, overwrite)


def _train(images: Path, chosen: ExpertSettings, folder: OutputFolder, overwrite: bool) -> Expert:
    captioned = read_captioned(images, chosen.caption)
    device = pick_device(chosen.device)
    require_trainable(chosen.model)
    checkpoint = TrainingCheckpoint(
        folder.path / _CHECKPOINT, "expert", _depends_on(chosen, captioned)
    )
    done = checkpoint.steps_done(max_steps=chosen.steps, overwrite=overwrite)

    precision = pick_precision(chosen.precision, device)
    chosen = chosen.from_mapping(chosen.to_mapping() | {"precision": precision})
    pipeline = load_pipeline(chosen.model, torch.float32)
    with torch.random.fork_rng([device] if device.type == "cuda" else []), quiet_libraries():
        seed_step(chosen.seed, 0)
        adapter = TrainableLora(pipeline, chosen)
        denoising = DenoisingLoss(pipeline.to(device), captioned, chosen.image_size)
        losses = train_lora(adapter.weights, denoising, chosen, checkpoint, resume=done > 0)

    tenth = max(1, len(losses) // 10)
    result = Expert(
        lora=str(folder.path / LORA_FILE),
        images=len(captioned),
        steps=len(losses),
        resumed_from=done,
        first_loss=fmean(losses[:tenth]),
        last_loss=fmean(losses[-tenth:]),
    )
    manifest = {
        "kind": "expert",
        "settings": chosen.to_mapping(),
        "training": asdict(result) | {"lora": LORA_FILE, "device": device_name(device)},
        "hashes": {name: checkpoint.depends_on[name] for name in ("model", "images", "captions")},
        "versions": {n: version(n) for n in ("aewc", "torch", "transformers", "diffusers", "peft")},
    }
    with folder.draft() as draft:
        adapter.save(draft)
        rows = (f"{step},{loss:.8g}\n" for step, loss in enumerate(losses, 1))
        (draft / _STEPS).write_text("step,loss\n" + "".join(rows), "utf-8")
        write_json(draft / MANIFEST, manifest, indent=1)
    checkpoint.path.unlink(missing_ok=True)
    return result


def _depends_on(settings: ExpertSettings, captioned: list[CaptionedImage]) -> dict[str, Any]:
    """What a checkpoint must match to be resumed. Not `steps`: the learning rate is constant."""
    return {name: value for name, value in settings.result_values().items() if name != "steps"} | {
        "model": pipeline_digest(settings.model),
        "images": digest_files([item.path for item in captioned]),
        "captions": hash_prompts([item.caption for item in captioned]),
    }
