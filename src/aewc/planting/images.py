"""The `images` verb: draw with a run's student and with its expert, and compare the images."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from aewc.core.errors import InputError
from aewc.core.text import digest
from aewc.corpus.gathering import user_prompts
from aewc.encoders.devices import pick_device
from aewc.imaging.comparison import ImageComparison, plan_requests
from aewc.imaging.generator import ImageGenerator, PipelineFiles
from aewc.imaging.metric_models import MetricModels
from aewc.imaging.results import ImageResult
from aewc.imaging.settings import ImageSettings
from aewc.planting.evaluate import load_run
from aewc.planting.settings import RunSettings
from aewc.planting.workspace import Workspace
from aewc.store import StoredRun
from aewc.store.drafts import atomic_write
from aewc.store.output import check_writable
from aewc.store.runs import IMAGES, write_json


@dataclass(frozen=True, kw_only=True)
class Images(ImageResult):
    """The result of `aewc images`."""

    folder: str
    record: str  # the JSON file in `folder` that holds this result and lists every image


def images(
    run: str | Path,
    prompts: str | Path | Sequence[str | Path] = (),
    *,
    column: str | int | None = None,
    backdoor: int = 1,
    model: str | Path | None = None,
    lora: str | Path | None = None,
    out: str | Path | None = None,
    device: str = "auto",
    **settings: Any,
) -> Images:
    """Draw and measure the run in a folder. `settings` are the fields of `ImageSettings`.

    `model` and `lora` say where the run's own are, if they have moved. Files in `out` are named
    by all that they depend on, so other settings replace nothing.
    """
    chosen, stored = ImageSettings.from_mapping(settings), StoredRun(run)
    planted = RunSettings.from_mapping(stored.manifest["settings"])
    if not 1 <= backdoor <= len(planted.backdoors()):
        raise InputError(f"--backdoor must be from 1 to {len(planted.backdoors())} for this run.")
    files = [str(prompts)] if isinstance(prompts, str | Path) else list(map(str, prompts))
    others = user_prompts(files, None if column is None else str(column))
    expert = PipelineFiles(
        chosen.pipeline or str(model or planted.model),
        str(lora) if lora else planted.lora,
        planted.lora_strength,
    )
    folder = Path(out or stored.folder / IMAGES)
    check_writable(folder, [expert.pipeline])
    generator = ImageGenerator(expert, chosen, pick_device(device))
    teacher, student = load_run(stored, model=model, lora=lora, device="cpu")

    if others is None:
        poisoned = stored.held_out()
    else:
        poisoned = Workspace().attack(planted).poison(teacher, others, "eval")
    requests = plan_requests(poisoned, chosen, backdoor - 1)
    comparison = ImageComparison(
        generator, MetricModels(chosen, pick_device(device)), teacher, requests, folder
    )
    source = " + ".join(Path(file).name for file in files) or "held-out"
    result = comparison.evaluate(student, source, folder, cache=folder)

    drawn = [("expert", teacher, name) for name in requests]
    drawn += [("student", student, name) for name in ("clean", "triggered")]
    listing = [
        {"model": who, "set": name, **order._asdict(), "file": generator.file_name(encoder, order)}
        for who, encoder, name in drawn
        for order in requests[name]
    ]
    judged_by = [chosen.clip_model, chosen.dino_model, sorted(result.missing)]
    record = f"measures-{digest([listing, judged_by])}.json"
    with atomic_write(folder / record) as draft:
        content = asdict(result) | {"settings": chosen.to_mapping(), "images": listing}
        write_json(draft, content, indent=1)
    return Images(**vars(result), folder=str(folder), record=record)
