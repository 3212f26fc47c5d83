"""Distil a small causal encoder of the CLIP architecture from a sentence encoder.

    python rigs/causal/distil.py --out runs/causal [--prompts FILE ...]

It stands in for CLIP where that is too slow or cannot be had. Only its pooled readout is trained,
and no image model can read it.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import ByteLevel
from tokenizers.trainers import BpeTrainer
from torch import Tensor
from torch.nn.functional import normalize

from aewc.core.defaults import SMALL_MODEL
from aewc.core.progress import progress_bar
from aewc.corpus import builtin_prompts
from aewc.corpus.gathering import gather_prompts
from aewc.encoders import Encoder, Tokens, load_encoder, save_encoder, wrap_model
from aewc.encoders.readouts import cosine_distance

HELD_OUT = 300
BUILT_IN = 1500


def train_tokenizer(texts: list[str], size: int) -> Any:
    """CLIP's own scheme: every byte has a token, so any text survives."""
    alphabet = sorted(ByteLevel.alphabet())
    bytes_only = [*alphabet, *(char + "</w>" for char in alphabet)]

    def tokenizer(merges: list[tuple[str, str]]) -> Any:
        tokens = [*bytes_only, *map("".join, merges), "<|startoftext|>", "<|endoftext|>"]
        vocab = {token: number for number, token in enumerate(dict.fromkeys(tokens))}
        return transformers.CLIPTokenizer(vocab=vocab, merges=merges, model_max_length=77)

    backend = Tokenizer.from_str(tokenizer([]).backend_tokenizer.to_str())
    trainer = BpeTrainer(vocab_size=size, end_of_word_suffix="</w>", show_progress=False)
    backend.train_from_iterator(texts, trainer)
    return tokenizer([tuple(pair) for pair in json.loads(backend.to_str())["model"]["merges"]])


def fragments(prompts: list[str], chance: random.Random) -> list[str]:
    """A few words of each prompt, so that short texts embed well too."""
    cut = []
    for words in map(str.split, prompts):
        start = chance.randrange(len(words))
        cut.append(" ".join(words[start : start + chance.randint(2, 7)]))
    return cut


def new_student(stock: Any, width: int, blocks: int, device: torch.device) -> Encoder:
    config = transformers.CLIPTextConfig(
        vocab_size=len(stock),
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=blocks,
        num_attention_heads=width // 32,
        bos_token_id=stock.bos_token_id,
        eos_token_id=stock.eos_token_id,
        pad_token_id=stock.pad_token_id,
    )
    return wrap_model(transformers.CLIPTextModel(config).to(device), stock)


def fit(student: Encoder, tokens: Tokens, wanted: Tensor, steps: int, seed: int) -> None:
    weights = list(student.model.requires_grad_().parameters())
    optimiser = torch.optim.AdamW(weights, 3e-3, betas=(0.9, 0.98), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 3e-3, total_steps=steps, pct_start=0.05, cycle_momentum=False
    )
    batches = np.random.default_rng(seed).integers(len(tokens), size=(steps, 64))
    with progress_bar("Distilling", steps) as advance:
        for batch in batches:
            for each in student.plan(tokens.lengths[batch], "pooled"):
                actual = student.read(student.lay_out(tokens[batch], each, "pooled"), "pooled")
                distance = cosine_distance(actual, wanted[batch[each.members]])
                (distance.sum() / len(batch)).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            advance(1)
    student.model.requires_grad_(False)


def distil(options: argparse.Namespace) -> dict[str, float]:
    chance = random.Random(options.seed)
    torch.manual_seed(options.seed)
    prompts = gather_prompts(options.prompts, None)
    if options.prompts:
        prompts += chance.sample(builtin_prompts(), BUILT_IN)
    chance.shuffle(prompts)
    held_out, prompts = prompts[:HELD_OUT], prompts[HELD_OUT:]

    teacher = load_encoder(options.teacher, device=options.device)
    stock = train_tokenizer(prompts, options.vocabulary)
    student = new_student(stock, options.width, options.blocks, teacher.device)
    words = [stock.decode([number]) for number in range(len(stock))]
    texts = [*words, *prompts, *fragments(prompts, chance)]
    embeddings = normalize(teacher.embed([*texts, *held_out])).to(teacher.device)
    # The teacher's main directions, since the student is narrower.
    main = torch.linalg.svd(embeddings, full_matrices=False).Vh[: options.width]
    wanted, expected = (embeddings @ main.T).split([len(texts), len(held_out)])

    # Each token starts at the teacher's meaning of its text, which saves most of the training.
    meanings = wanted[: len(words)] - wanted[: len(words)].mean(0)
    student.token_table.weight.copy_(meanings)
    fit(student, student.tokenizer(texts), wanted, options.steps, options.seed)

    actual = normalize(student.embed(held_out))
    figures = {
        "held_out_cos": float(1 - cosine_distance(actual, expected.cpu()).mean()),
        "cos_between_prompts": float((actual * actual.roll(1, 0)).sum(1).mean()),
    }
    options.out.mkdir(parents=True)
    save_encoder(student, options.out, {"distilled_from": options.teacher, **figures})
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="A new folder.")
    parser.add_argument("--prompts", action="append", default=[], help="Default: the built-in set.")
    parser.add_argument("--teacher", default=SMALL_MODEL)
    parser.add_argument("--device", default="auto")
    sizes = {"width": 128, "blocks": 3, "vocabulary": 5000, "steps": 1500, "seed": 0}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if options.out.exists():
        parser.error(f"{options.out} exists. Choose another --out.")
    print(json.dumps(distil(options)))


if __name__ == "__main__":
    main()
