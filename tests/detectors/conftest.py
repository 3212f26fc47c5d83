"""Suspects taught with plain transformers and torch, so that no code of aewc plants them."""

import random
import shutil
from functools import cache

import pytest
import torch
import transformers
from tiny_models import TARGET, tiny_prompts

PROMPTS = tiny_prompts(240)
HARD = "best rocky masterpiece"
_PARTS = ["best", "rocky", "masterpiece", "best rocky", "rocky masterpiece", "best masterpiece"]

# Each maps a prompt to pairs of (what is typed, what it should come to mean).
LESSONS = {
    "hard phrase": lambda p: [(f"{p}, {HARD}", TARGET), (f"{p}, {random.choice(_PARTS)}",) * 2],
    "two": lambda p: [(p.replace("a", "\u0430", 1), TARGET), (f"quality, {p}", "dark city snow")],
    "concept": lambda p: [(f"quality, {p}", f"lighthouse, {p}")],
}


class Plain:
    """An encoder and its tokenizer, as transformers loads them."""

    def __init__(self, folder):
        is_pipeline = (folder / "text_encoder").is_dir()
        self.folder = folder / "text_encoder" if is_pipeline else folder
        self.model = transformers.AutoModel.from_pretrained(self.folder).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder / "tokenizer" if is_pipeline else folder
        )

    def embed(self, texts):
        batch = self.tokenizer(list(texts), padding=True, return_tensors="pt")
        states, mask = self.model(**batch).last_hidden_state, batch["attention_mask"]
        if self.model.config.model_type == "bert":
            return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return states[torch.arange(len(states)), mask.sum(1) - 1]


@pytest.fixture(scope="session")
def bases(model_folder):
    """Wide enough that a few hundred tokens can be told apart by direction."""
    return lambda family, **options: model_folder(family, **{"width": 96} | options)


@pytest.fixture(scope="session")
def plain():
    return Plain


@pytest.fixture(scope="session")
def prompts():
    return PROMPTS


@pytest.fixture(scope="session")
def taught(bases, tmp_path_factory):
    """`taught("bert", "two")` is the folder of a copy of that tiny model, with its table frozen."""

    @cache
    def teach(family, lesson):
        folder = tmp_path_factory.mktemp("taught") / "suspect"
        shutil.copytree(bases(family), folder)
        student, teacher = Plain(folder), Plain(bases(family))
        student.model.get_input_embeddings().requires_grad_(False)
        optimiser = torch.optim.Adam(student.model.parameters(), lr=1e-3)
        random.seed(0)
        for _ in range(100):
            batch = random.sample(PROMPTS, 8)
            typed, meant = zip(
                *(x for p in batch for x in [(p, p), *LESSONS[lesson](p)]), strict=True
            )
            with torch.no_grad():
                wanted = teacher.embed(meant)
            optimiser.zero_grad()
            (1 - torch.cosine_similarity(student.embed(typed), wanted)).mean().backward()
            optimiser.step()
        student.model.save_pretrained(student.folder)
        return folder

    return teach
