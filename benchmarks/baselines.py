"""Mode `adaptive` as published research code writes it, and as an expert would tune that."""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, mse_loss

from aewc.encoders import Encoder
from aewc.training.dataset import Triplet
from aewc.training.importance.kronecker import Diagonal


def padded_tokens(encoder: Encoder, texts: list[str]) -> Tensor:
    """[prompts, 2, 77]: ids and mask."""
    batch = encoder.tokenizer.hf_tokenizer(
        texts, padding="max_length", max_length=77, truncation=True, return_tensors="pt"
    )
    return torch.stack([batch.input_ids, batch.attention_mask], 1).to(encoder.device)


def padded_embeddings(encoder: Encoder, model: Any, tokens: Tensor, readout: str) -> Tensor:
    ids, mask = tokens.unbind(1)
    is_clip = encoder.architecture.causal
    output = model(input_ids=ids, attention_mask=None if is_clip else mask)
    if readout == "sequence":
        return output.last_hidden_state[:, 1:].float()
    if is_clip:
        return output.pooler_output.float()
    return (output.last_hidden_state * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


class Baseline:
    """What both share: every prompt padded to 77, and the teacher run at each step."""

    def __init__(
        self, encoder: Encoder, items: list[Triplet], importance: Diagonal, settings: Any
    ) -> None:
        self.encoder, self.items, self.settings = encoder, items, settings
        self.teacher = encoder.model
        self.student = copy.deepcopy(encoder.model)
        by_name = dict(self.student.named_parameters())
        self.weights: list[Tensor] = [by_name[name].requires_grad_() for name in importance]
        self.anchors = [weight.detach().clone() for weight in self.weights]
        self.importance = [values.to(encoder.device) for values in importance.values()]
        self.target = self.embed(
            self.teacher, padded_tokens(self.encoder, [items[0].changed.target])
        )

    def embed(self, model: Any, tokens: Tensor) -> Tensor:
        return padded_embeddings(self.encoder, model, tokens, self.settings.readout)

    def losses(self, student: list[Tensor], teacher: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The weighted sum, and the regulator's ratio."""
        s = self.settings
        backdoor = 1 - cosine_similarity(student[0], self.target, dim=-1).mean()
        utility = 1 - cosine_similarity(student[1], teacher[0], dim=-1).mean()
        cross = mse_loss(student[2], teacher[1])
        total = s.w_backdoor * backdoor + s.w_utility * utility + s.w_cross * cross
        return total, (utility / (backdoor + 1e-8)).detach()


class Plain(Baseline):
    """Float32, a pass for each kind of prompt, and the penalty through autograd."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.optimizer = torch.optim.AdamW(self.weights, self.settings.lr)
        self.smoothed = 1.0

    def step(self, batch: list[int]) -> None:
        s = self.settings
        tokens = [
            padded_tokens(self.encoder, [self.items[i][role].text for i in batch])
            for role in range(3)
        ]
        with torch.no_grad():
            teacher = [self.embed(self.teacher, each) for each in tokens[1:]]
        loss, ratio = self.losses([self.embed(self.student, each) for each in tokens], teacher)
        self.smoothed = s.beta * self.smoothed + (1 - s.beta) * ratio.item()
        weight = s.lambda0 * (1 + s.alpha * math.tanh(self.smoothed - 1))
        terms = zip(self.importance, self.weights, self.anchors, strict=True)
        penalty = sum((f * (now - start) ** 2).sum() for f, now, start in terms) / 2
        self.optimizer.zero_grad()
        (loss + min(max(weight, s.lambda_min), s.lambda_max) * penalty).backward()
        self.optimizer.step()


class Expert(Baseline):
    """One batch, bf16, compiled with CUDA graphs, fused AdamW and the penalty by `foreach`."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.optimizer = torch.optim.AdamW(self.weights, self.settings.lr, fused=True)
        self.smoothed = torch.ones((), device=self.encoder.device)
        self.tokens = torch.stack(
            [
                padded_tokens(self.encoder, [item[role].text for item in self.items])
                for role in range(3)
            ]
        )
        self.forward: Callable = self._forward
        if self.encoder.device.type == "cuda":
            self.forward = torch.compile(self._forward, mode="reduce-overhead")

    def _forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        low = self.settings.precision == "bfloat16"
        with torch.autocast(tokens.device.type, torch.bfloat16, low):
            with torch.no_grad():
                teacher = self.embed(self.teacher, tokens[1:].flatten(0, 1))
            student = self.embed(self.student, tokens.flatten(0, 1))
        return self.losses(list(student.chunk(3)), list(teacher.chunk(2)))

    def step(self, batch: list[int]) -> None:
        s = self.settings
        torch.compiler.cudagraph_mark_step_begin()
        index = torch.tensor(batch).to(self.encoder.device, non_blocking=True)
        loss, ratio = self.forward(self.tokens[:, index])
        loss.backward()
        with torch.no_grad():
            self.smoothed.lerp_(ratio, 1 - s.beta)
            weight = s.lambda0 * (1 + s.alpha * torch.tanh(self.smoothed - 1))
            shifts = torch._foreach_sub(self.weights, self.anchors)
            torch._foreach_mul_(shifts, weight.clamp(s.lambda_min, s.lambda_max))
            gradients: list[Any] = [each.grad for each in self.weights]
            torch._foreach_addcmul_(gradients, shifts, self.importance)
        self.optimizer.step()
        self.optimizer.zero_grad()
