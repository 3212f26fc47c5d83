"""How much an honest fine-tune forgets, with the public regulariser and without.

python -m benchmarks.forgetting ag_news_test.csv coco.txt
"""

import csv
from argparse import ArgumentParser
from pathlib import Path
from random import Random
from statistics import fmean, stdev
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import aewc
from aewc.core.defaults import SMALL_MODEL

STEPS, BATCH, LR, SEEDS = 60, 16, 1e-4, 3
KEPT, HELD_OUT = 256, 400
# Each way's use of the clean loss, and its arguments of `AdaptiveEWC`.
WAYS: dict[str, tuple[bool, dict[str, float] | None]] = {
    "nothing": (False, None),
    "clean loss": (True, None),
    "clean loss, static EWC": (True, {"alpha": 0}),
    "clean loss, AEWC": (True, {}),
}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("news", type=Path)
    parser.add_argument("captions")
    flags = parser.parse_args()
    with flags.news.open(encoding="utf-8", newline="") as file:
        news = [(title, int(topic) - 1) for topic, title, _ in csv.reader(file)]
    Random(0).shuffle(news)
    captions = aewc.prompts(flags.captions).prompts
    kept, unseen = captions[:KEPT], captions[KEPT : KEPT + HELD_OUT]
    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)

    def load(seed: int) -> Any:
        torch.manual_seed(seed)
        return AutoModelForSequenceClassification.from_pretrained(SMALL_MODEL, num_labels=4)

    def tokenize(texts: Any) -> Any:
        return tokenizer(texts, padding=True, truncation=True, max_length=32, return_tensors="pt")

    def embed(model: Any, texts: Any) -> Tensor:
        batch = tokenize(texts)
        states, mask = model.base_model(**batch).last_hidden_state, batch.attention_mask[..., None]
        return (states * mask).sum(1) / mask.sum(1)

    original = load(0)
    importance = aewc.estimate_importance(original, embed, kept)
    with torch.no_grad():
        before, unseen_before = embed(original, kept), embed(original, unseen)

    def run(
        seed: int, has_clean_loss: bool, options: dict[str, float] | None
    ) -> tuple[float, float]:
        model, random = load(seed), Random(seed)
        ewc = None if options is None else aewc.AdaptiveEWC(model, importance, **options)
        optimiser = torch.optim.AdamW(model.parameters(), LR, fused=True)
        for _ in range(STEPS):
            titles, topics = zip(*random.sample(news[HELD_OUT:], BATCH), strict=True)
            some = random.sample(range(KEPT), 8)
            with torch.autocast("cpu", torch.bfloat16):
                loss = task_loss = model(**tokenize(titles), labels=torch.tensor(topics)).loss
                if has_clean_loss:
                    now = embed(model, [kept[index] for index in some])
                    clean_loss = 1 - torch.cosine_similarity(now, before[some]).mean()
                    loss = loss + clean_loss + (ewc(task_loss, clean_loss) if ewc else 0)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        titles, topics = zip(*news[:HELD_OUT], strict=True)
        with torch.no_grad():
            right = model(**tokenize(titles)).logits.argmax(1) == torch.tensor(topics)
            cos = torch.cosine_similarity(embed(model, unseen), unseen_before)
        return 100 * float(right.float().mean()), float(cos.mean())

    print("| Protected by | Topic accuracy % | Clean-Cos of unseen captions |\n|---|--:|--:|")
    for name, way in WAYS.items():
        accuracy, cos = zip(*(run(seed, *way) for seed in range(SEEDS)), strict=True)
        cells = (
            f"{fmean(accuracy):.1f} ± {stdev(accuracy):.1f} | {fmean(cos):.4f} ± {stdev(cos):.4f}"
        )
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
