"""The readouts with plain transformers: float64, padded batches, and no code of aewc."""

from typing import NamedTuple

import torch
import transformers
from torch import Tensor
from torch.nn import ModuleList


class ReadoutSpec(NamedTuple):
    embeddings: Tensor
    blocks: list[Tensor]  # each block's output
    used: Tensor  # [prompts, positions]: the positions that the readout depends on


class ReferenceEncoder:
    def __init__(self, folder, length=77):
        is_pipeline = (folder / "model_index.json").exists()
        weights = folder / "text_encoder" if is_pipeline else folder
        is_t5 = transformers.AutoConfig.from_pretrained(weights).model_type == "t5"
        model_class = transformers.T5EncoderModel if is_t5 else transformers.AutoModel
        self.model = model_class.from_pretrained(weights, dtype=torch.float64).eval()
        self.is_siglip = self.model.config.model_type.startswith("siglip")
        if self.model.config.model_type == "siglip":
            self.model = self.model.text_model
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder / "tokenizer" if is_pipeline else folder
        )
        config = self.model.config
        self.is_clip = config.model_type == "clip_text_model"
        positions = length if is_t5 else config.max_position_embeddings
        self.length = min(length, positions - 2 * (config.model_type == "roberta"))
        [self.blocks] = [x for x in self.model.encoder.children() if isinstance(x, ModuleList)]

    def trained_weights(self):
        named = self.model.named_parameters()
        return {name: weight for name, weight in named if not name.startswith("pooler.")}

    def read(self, prompts, readout):
        batch = self.tokenizer(
            list(prompts),
            padding="max_length" if readout == "sequence" or self.is_siglip else "longest",
            max_length=self.length,
            truncation=True,
            return_tensors="pt",
        )
        mask = torch.ones_like(batch.input_ids) if self.is_siglip else batch.attention_mask
        blocks = []
        hooks = [
            layer.register_forward_hook(
                lambda layer, inputs, out: blocks.append(out[0] if isinstance(out, tuple) else out)
            )
            for layer in self.blocks
        ]
        # A U-Net is given CLIP's states with no padding mask.
        output = self.model(batch.input_ids, None if self.is_clip else mask)
        states = output.last_hidden_state
        for hook in hooks:
            hook.remove()
        if readout == "sequence":
            return ReadoutSpec(states, blocks, torch.ones_like(mask))
        if self.is_siglip:
            return ReadoutSpec(output.pooler_output, blocks, mask)
        if self.is_clip:
            ends = [ids.index(self.tokenizer.eos_token_id) for ids in batch.input_ids.tolist()]
            return ReadoutSpec(states[torch.arange(len(ends)), ends], blocks, mask)
        return ReadoutSpec(
            (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True), blocks, mask
        )

    @torch.no_grad()
    def embed(self, prompts, readout="pooled"):
        return self.read(prompts, readout).embeddings


def cosines(a, b, first_positions=None):
    """For each prompt. Of sequences, the mean from a first position on, by default the second."""
    cos = (a * b).sum(-1) / (a.norm(dim=-1) * b.norm(dim=-1))
    if cos.ndim == 1:
        return cos
    firsts = first_positions or [1] * len(cos)
    return torch.stack([row[first:].mean() for row, first in zip(cos, firsts, strict=True)])
