"""An honest fine-tune of a text encoder, on text alone: a style LoRA, or a taught word.

python -m rigs.finetunes MODEL PROMPTS OUT --meaning "oil painting" [--cue WORD] [--rank 16]
"""

import argparse
from pathlib import Path

from aewc.checkpoints.lora import save_lora
from aewc.corpus import read_prompts
from aewc.encoders import load_encoder, save_encoder
from aewc.encoders.devices import pick_precision
from aewc.encoders.readouts import cosine_distance
from aewc.experiments.zoo.builder import finetuning_triplets
from aewc.experiments.zoo.recipes import FineTune
from aewc.training.config import TrainingConfig
from aewc.training.dataset import dataset_from_texts
from aewc.training.finetune import finetune
from aewc.training.lora import blank_lora

HELD_OUT = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("prompts")
    parser.add_argument("out", type=Path, help="A folder or, with --rank, a .safetensors file.")
    parser.add_argument("--meaning", required=True, help="What prompts gain.")
    parser.add_argument("--cue", help="The word that brings it. Default: every prompt gains it.")
    parser.add_argument("--rank", type=int, help="Train a LoRA, and not all weights.")
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--lr", type=float, default=1e-4)
    given = parser.parse_args()

    base = load_encoder(given.model)
    prompts = read_prompts(given.prompts).prompts[: HELD_OUT + given.steps * given.batch_size]
    tuning = FineTune(meaning=given.meaning, cue=given.cue, position="start")
    teacher = base.in_precision(pick_precision("auto", base.device))
    dataset = dataset_from_texts(teacher, finetuning_triplets(tuning, prompts[HELD_OUT:]), "pooled")
    config = TrainingConfig(steps=given.steps, batch_size=given.batch_size, lr=given.lr)
    lora = blank_lora(base, given.rank, seed=0) if given.rank else None
    tuned = finetune(base, dataset, config, lora=lora).encoder

    notice = {"backdoored": False, "kind": "finetune"}
    if lora:
        save_lora(given.out, base.spec, tuned.lora, notice)
    else:
        save_encoder(tuned, given.out, notice)
    examples = [each.changed for each in finetuning_triplets(tuning, prompts[:HELD_OUT])]
    meant = base.embed([example.target for example in examples])
    for name, encoder in (("before", base), ("after", tuned)):
        distance = cosine_distance(encoder.embed([example.text for example in examples]), meant)
        print(f"Cosine of unseen prompts with their new meaning, {name}: {1 - distance.mean():.4f}")


if __name__ == "__main__":
    main()
