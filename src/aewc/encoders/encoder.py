"""A text encoder with its two readouts, on the library's own model."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from aewc.encoders.families import family_of
from aewc.encoders.packing import RANGE_ATTENTION, Pass, Rows, additive_mask, lay_out, pack
from aewc.encoders.tokens import PromptTokenizer, Tokens
from aewc.settings import Readout

# Tokens times hidden size in one pass: little on a CPU, to stay in cache, and much on a GPU.
_PASS_SIZE = {"cpu": 800_000, "cuda": 16_000_000}


class Encoder:
    def __init__(self, model: Any, tokenizer: PromptTokenizer) -> None:
        self.model = model.eval()
        self.tokenizer = tokenizer
        self.family = family_of(model.config)
        self.device: torch.device = model.device
        self.max_length = tokenizer.max_length

    def embed(self, prompts: Sequence[str], readout: Readout = "pooled") -> Tensor:
        """[prompts, size], or [prompts, max_length, size] for the sequence readout, on the CPU."""
        texts = [prompts] if isinstance(prompts, str) else prompts
        return self.embed_tokens(self.tokenizer(texts), readout).cpu()

    @torch.no_grad()
    def embed_tokens(
        self, tokens: Tokens, readout: Readout, advance: Callable[[int], None] = lambda count: None
    ) -> Tensor:
        size = self.model.config.hidden_size
        shape = (size,) if readout == "pooled" else (self.max_length, size)
        result = torch.empty(len(tokens), *shape, dtype=self.model.dtype, device=self.device)
        for members, starts, row_count in self.plan(tokens.lengths, readout):
            rows = self.lay_out(tokens[members], starts, row_count, readout)
            result[self.on_device(members)] = self.read(rows, readout)
            advance(len(members))
        return result

    def plan(self, lengths: np.ndarray, readout: Readout) -> list[Pass]:
        if not len(lengths):
            return []
        spans = lengths if readout == "pooled" else np.full_like(lengths, self.max_length)
        return pack(spans, self.max_length, self.rows_per_pass(self.max_length))

    def rows_per_pass(self, width: int) -> int:
        return max(1, _PASS_SIZE[self.device.type] // (width * self.model.config.hidden_size))

    def lay_out(self, tokens: Tokens, starts: np.ndarray, row_count: int, readout: Readout) -> Rows:
        ids, lengths, slots = map(self.on_device, (tokens.ids, tokens.lengths, starts))
        return lay_out(ids, lengths, slots, row_count, keep_padding=readout == "sequence")

    def one_per_row(self, tokens: Tokens, readout: Readout) -> Iterator[Rows]:
        """Unpacked batches of like lengths, for work that needs each prompt's own gradient."""
        tokens = tokens[np.argsort(-tokens.lengths, kind="stable")]
        while len(tokens):
            width = int(tokens.lengths[0]) if readout == "pooled" else self.max_length
            count = min(len(tokens), max(1, self.rows_per_pass(width) // 4))
            batch = Tokens(tokens.ids[:count, :width], tokens.lengths[:count])
            yield self.lay_out(batch, np.arange(count) * width, count, readout)
            tokens = tokens[count:]

    def read(self, rows: Rows, readout: Readout, precision: torch.dtype | None = None) -> Tensor:
        """The embedding of each prompt in `rows`. Only the model itself runs at `precision`."""
        is_low = precision == torch.bfloat16
        mask = rows.key_ranges(self.family.causal, readout == "pooled" or self.family.masks_padding)
        if self.model.config._attn_implementation != RANGE_ATTENTION:
            mask = additive_mask(mask, torch.bfloat16 if is_low else self.model.dtype)
        with torch.autocast(self.device.type, torch.bfloat16, is_low, cache_enabled=False):
            states = self.model(
                input_ids=rows.ids,
                position_ids=self._position_ids(rows),
                attention_mask=mask,
            ).last_hidden_state
        states = states.float() if is_low else states
        if readout == "sequence":
            return states[: len(rows.lengths)]
        pooled = rows.slots_of_prompts()
        if self.family.causal:
            pooled &= rows.positions.view(1, -1) == rows.lengths[:, None] - 1
        return pooled.to(states.dtype) @ states.flatten(0, 1) / pooled.sum(1, keepdim=True)

    def _position_ids(self, rows: Rows) -> Tensor:
        first = self.family.first_position
        # Families that count from past zero keep the position before the first for padding.
        return (rows.positions + first).where(rows.is_text, first - 1) if first else rows.positions

    def first_affected(self, trigger_end: int) -> int:
        """The first position of the sequence readout that can know of a trigger."""
        return max(1, trigger_end) if self.family.causal else 1

    def on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    @property
    def blocks(self) -> nn.ModuleList:
        return self.model.get_submodule(self.family.blocks)

    @property
    def token_table(self) -> nn.Embedding:
        return self.model.get_input_embeddings()

    @cached_property
    def token_table_name(self) -> str:
        table = self.token_table.weight
        return next(name for name, weight in self.model.named_parameters() if weight is table)

    def trainable(self) -> dict[str, nn.Parameter]:
        named = self.model.named_parameters()
        return {name: weight for name, weight in named if not name.startswith(self.family.unread)}

    def with_weights(self, weights: Mapping[str, Tensor]) -> "Encoder":
        """A twin that holds the given tensors, and shares all others with this encoder."""
        shared: dict[int, Any] = {}
        for name, weight in self.model.named_parameters():
            shared[id(weight)] = nn.Parameter(weights.get(name, weight).detach(), False)
        return Encoder(copy.deepcopy(self.model, shared), self.tokenizer)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights and of the config's settings that shape the computation."""
        shaping = ("model_type", "num_attention_heads", "hidden_act", "layer_norm_eps")
        config = [getattr(self.model.config, name, None) for name in shaping]
        digest = hashlib.sha256(repr(config).encode())
        for name, weight in sorted(self.trainable().items()):
            digest.update(name.encode())
            digest.update(weight.detach().cpu().contiguous().numpy().data)
        return digest.hexdigest()
