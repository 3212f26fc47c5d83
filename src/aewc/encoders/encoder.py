"""A text encoder with its two readouts, on the library's own model."""

import copy
import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from aewc.checkpoints import ReadoutSpec
from aewc.checkpoints.architectures import architecture_of
from aewc.checkpoints.lora_updates import Factors
from aewc.core.defaults import ReadoutName
from aewc.encoders.cpu_kernels import cpu_kernels
from aewc.encoders.packing import (
    RANGE_ATTENTION,
    Pass,
    Rows,
    additive_mask,
    by_length,
    lay_out,
    pack,
    slots_in,
    tree_mask,
)
from aewc.encoders.prefix_tree import PrefixTree, prefix_trees
from aewc.encoders.tokens import PromptTokenizer, Tokens

# Tokens times hidden size in one pass: little on a CPU, to stay in cache, and much on a GPU.
_PASS_SIZE = {"cpu": 600_000, "mps": 600_000, "cuda": 16_000_000}
# Embedding gains nothing from passes that large, and runs beside a trainer's memory.
_EMBEDDING_PASS_SIZE = 5_000_000
# Beside the weights, what decides an embedding.
_SHAPING_CONFIG = (
    *("model_type", "num_attention_heads", "hidden_act", "layer_norm_eps"),
    *("dense_act_fn", "layer_norm_epsilon", "relative_attention_max_distance"),
)


class BothReadouts(NamedTuple):
    """The result of one forward pass. States past those that were asked for mean nothing."""

    members: np.ndarray
    pooled: Tensor | None  # None if pooling needs further states, or another mask
    states: Tensor


class Encoder:
    """A transformers text encoder in float32, with its tokenizer and its pipeline's `spec`."""

    def __init__(
        self, model: Any, tokenizer: PromptTokenizer, spec: ReadoutSpec | None = None
    ) -> None:
        self.model = model.eval()
        self.tokenizer = tokenizer
        self.spec = spec or ReadoutSpec()
        self.lora: Mapping[str, Factors] = {}  # the updates that are merged into the weights
        self.precision: torch.dtype | None = None  # of `read`, if it is not the weights' own
        self.architecture = architecture_of(model.config.model_type)
        self.device: torch.device = model.device
        self.max_length = tokenizer.max_length

    def embed(self, prompts: Sequence[str], readout: ReadoutName = "pooled") -> Tensor:
        """[prompts, size], or [prompts, max_length, size] for the sequence readout, on the CPU."""
        texts = [prompts] if isinstance(prompts, str) else prompts
        return self.embed_tokens(self.tokenizer(texts), readout).cpu()

    @torch.no_grad()
    def embed_tokens(
        self,
        tokens: Tokens,
        readout: ReadoutName,
        advance: Callable[[int], None] = lambda count: None,
    ) -> Tensor:
        width = self.model.config.hidden_size
        size = self._projection.out_features if self._projection else width
        shape = (size,) if readout == "pooled" else (self.max_length, width)
        result = torch.empty(len(tokens), *shape, dtype=self.model.dtype, device=self.device)
        for each in self.plan(tokens.lengths, readout, max_size=_EMBEDDING_PASS_SIZE):
            embeddings = self.read(self.lay_out(tokens, each, readout), readout)
            result[self.on_device(each.members)] = embeddings
            advance(len(each.members))
        return result

    def plan(
        self,
        lengths: np.ndarray,
        readout: ReadoutName,
        *,
        max_size: int = sys.maxsize,
        full_width: bool = False,
    ) -> list[Pass]:
        """Packed rows or, where prompts of like lengths would leave gaps in those, narrow rows."""
        if not len(lengths):
            return []
        spans = self._spans(lengths, readout)
        max_rows = partial(self.rows_per_pass, max_size=max_size)
        packed = pack(spans, self.max_length, max_rows(self.max_length))
        return packed if full_width else min(packed, by_length(spans, max_rows), key=slots_in)

    def keeps_padding(self, readout: ReadoutName) -> bool:
        """Whether this readout needs every position, or only the prompt's own."""
        return readout == "sequence" or self.architecture.pooling_head is not None

    def _spans(self, lengths: np.ndarray, readout: ReadoutName) -> np.ndarray:
        return np.full_like(lengths, self.max_length) if self.keeps_padding(readout) else lengths

    def rows_per_pass(self, width: int, max_size: int = sys.maxsize) -> int:
        size = min(max_size, _PASS_SIZE[self.device.type])
        return max(1, size // (width * self.model.config.hidden_size))

    def lay_out(self, tokens: Tokens, planned: Pass, readout: ReadoutName) -> Rows:
        own = tokens[planned.members]
        arrays = own.ids[:, : planned.width], own.lengths, planned.starts
        ids, lengths, starts = map(self.on_device, arrays)
        return lay_out(
            ids, lengths, starts, planned.row_count, keep_padding=self.keeps_padding(readout)
        )

    def one_per_row(self, tokens: Tokens, readout: ReadoutName) -> Iterator[Rows]:
        """Unpacked batches of like lengths, for work that needs each prompt's own gradient."""

        def max_rows(width: int) -> int:
            # A position bias's gradient comes summed over the batch.
            return (
                1
                if self.architecture.relative_positions
                else max(1, self.rows_per_pass(width) // 4)
            )

        for each in by_length(self._spans(tokens.lengths, readout), max_rows):
            yield self.lay_out(tokens, each, readout)

    def read(
        self, rows: Rows, readout: ReadoutName, precision: torch.dtype | None = None
    ) -> Tensor:
        """The embedding of each prompt in `rows`. Only the model itself runs at `precision`."""
        is_low = (precision or self.precision) == torch.bfloat16
        final, sequence = self._states(rows, readout, is_low)
        return sequence if readout == "sequence" else self._pooled(final, rows, is_low)

    def read_both(self, tokens: Tokens, ends: np.ndarray) -> Iterator[BothReadouts]:
        """Each prompt's first `ends` states, pass by pass, and what else those passes yield."""
        if not len(tokens):
            return
        if self.architecture.causal:
            # Longer rows share more, until their attention costs more than that saves.
            width = max(int(ends.max()), self.model.config.hidden_size // 6)
            for tree in prefix_trees(tokens.ids, ends, width, self.rows_per_pass(width)):
                yield self._read_tree(tree, tokens.lengths[tree.members], ends[tree.members])
            return
        is_low = self.precision == torch.bfloat16
        # Where pooling needs the padding, so does every state.
        widths = self._spans(ends, "pooled")
        for each in by_length(widths, self.rows_per_pass):
            rows = self.lay_out(tokens, each, "sequence")
            final, sequence = self._states(rows, "sequence", is_low)
            has_pooled = not self.spec.sees_padding and each.width >= rows.lengths.max()
            pooled = self._pooled(final, rows, is_low) if has_pooled else None
            yield BothReadouts(each.members, pooled, sequence)

    def _read_tree(self, tree: PrefixTree, lengths: np.ndarray, ends: np.ndarray) -> BothReadouts:
        is_low = self.precision == torch.bfloat16
        slots, ids, positions, last_reader = map(self.on_device, tree[1:])
        mask = tree_mask(last_reader, torch.bfloat16 if is_low else self.model.dtype)
        inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
        with _rows_of_any_width(self.model.embeddings, ids.shape):
            final, sequence = (each.flatten(0, 1) for each in self._run(inputs, "sequence", is_low))
        pooled = None
        if (ends >= lengths).all():
            last = self.on_device(tree.slots[np.arange(len(lengths)), lengths - 1])
            pooled = self._projected(final[last], is_low)
        return BothReadouts(tree.members, pooled, sequence[slots])

    def _pooled(self, states: Tensor, rows: Rows, is_low: bool) -> Tensor:
        pooled = rows.slots_of_prompts()
        if self.architecture.causal:
            pooled &= rows.positions.view(1, -1) == rows.lengths[:, None] - 1
        elif self.architecture.pooling_head:
            pooled &= rows.positions.view(1, -1) == self.max_length - 1
        else:
            pooled &= rows.is_text.view(1, -1)
        means = pooled.to(states.dtype) @ states.flatten(0, 1) / pooled.sum(1, keepdim=True)
        return self._projected(means, is_low)

    def _projected(self, means: Tensor, is_low: bool) -> Tensor:
        if self._projection is None:
            return means
        with self._autocast(is_low):
            # With an axis of positions, as every other layer's input has.
            return self._projection(means[:, None])[:, 0].to(means.dtype)

    @property
    def _projection(self) -> nn.Linear | None:
        """The layer that the pooled state goes through, if there is one."""
        name = "text_projection" if self.spec.projected else self.architecture.pooling_head
        return self.model.get_submodule(name) if name else None

    def _autocast(self, is_low: bool) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, is_low, cache_enabled=False)

    def _states(self, rows: Rows, readout: ReadoutName, is_low: bool) -> tuple[Tensor, Tensor]:
        """The final states of all rows, and each prompt's sequence if that is the readout."""
        masks_padding = self.architecture.masks_padding and not self.spec.sees_padding
        hides_padding = masks_padding or not self.keeps_padding(readout)
        mask = rows.key_ranges(self.architecture.causal, hides_padding)
        if self.model.config._attn_implementation != RANGE_ATTENTION:
            mask = additive_mask(mask, torch.bfloat16 if is_low else self.model.dtype)
        inputs = {"input_ids": rows.ids, "attention_mask": mask}
        if not self.architecture.relative_positions:
            inputs["position_ids"] = self._position_ids(rows)
        final, sequence = self._run(inputs, readout, is_low)
        return final, sequence[: len(rows.lengths)]

    def _run(
        self, inputs: dict[str, Tensor], readout: ReadoutName, is_low: bool
    ) -> tuple[Tensor, Tensor]:
        """The model's final states, and those of the block that the readout takes."""
        skipped = self.spec.skipped_blocks * (readout == "sequence")
        with ExitStack() as stack:
            stack.enter_context(self._autocast(is_low))
            stack.enter_context(cpu_kernels(self.device, self.model.config.hidden_size))
            outputs = stack.enter_context(self.block_outputs()) if skipped else []
            final = sequence = self.model(**inputs).last_hidden_state
            if skipped:
                sequence = outputs[-1 - skipped]
                if self.spec.final_norm:
                    sequence = self.model.final_layer_norm(sequence)
        return final.to(self.model.dtype), sequence.to(self.model.dtype)

    @contextmanager
    def block_outputs(self) -> Iterator[list[Tensor]]:
        outputs: list[Tensor] = []

        def keep(block: object, inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
            outputs.append(output[0] if isinstance(output, tuple) else output)

        with ExitStack() as hooks:
            for block in self.blocks:
                hooks.enter_context(block.register_forward_hook(keep))
            yield outputs

    def _position_ids(self, rows: Rows) -> Tensor:
        first = self.architecture.first_position
        # Families that count from past zero keep the position before the first for padding.
        return (rows.positions + first).where(rows.is_text, first - 1) if first else rows.positions

    def first_affected(self, trigger_end: int) -> int:
        """The first position of the sequence readout that can know of a trigger."""
        return max(1, trigger_end) if self.architecture.causal else 1

    def on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    @property
    def blocks(self) -> nn.ModuleList:
        return self.model.get_submodule(self.architecture.blocks)

    @property
    def token_table(self) -> nn.Embedding:
        return self.model.get_input_embeddings()

    @cached_property
    def token_table_name(self) -> str:
        table = self.token_table.weight
        return next(name for name, weight in self.model.named_parameters() if weight is table)

    @property
    def nbytes(self) -> int:
        return sum(weight.nbytes for weight in self.model.parameters())

    def trainable(self) -> dict[str, nn.Parameter]:
        """The weights that a readout depends on. With LoRA layers, their factors and the tokens."""
        named = dict(self.model.named_parameters())
        if factors := {name: weight for name, weight in named.items() if ".lora_" in name}:
            return {self.token_table_name: named[self.token_table_name]} | factors
        return {
            name: w
            for name, w in named.items()
            if not name.startswith(self.architecture.unused_prefixes)
        }

    def with_weights(self, weights: Mapping[str, Tensor]) -> Encoder:
        """A copy that holds the given tensors, and shares all others with this encoder."""
        clone = Encoder(with_parameters(self.model, weights), self.tokenizer, self.spec)
        clone.lora = self.lora
        return clone

    def in_precision(self, precision: str) -> Encoder:
        """A copy for embedding, whose linear layers compute in float32 or bfloat16."""
        if precision == "float32":
            return self
        layers = self.blocks.named_modules(prefix=self.architecture.blocks)
        clone = self.with_weights(
            {
                name: weight.bfloat16()
                for path, layer in layers
                if isinstance(layer, nn.Linear)
                for name, weight in layer.named_parameters(path)
            }
        )
        clone.precision = torch.bfloat16
        return clone

    def with_lora(self, updates: Mapping[str, Factors]) -> Encoder:
        """A copy with these updates merged in. `without_lora` takes out the last that were."""
        return self._shifted(updates, 1, updates) if updates else self

    def without_lora(self) -> Encoder:
        return self._shifted(self.lora, -1, {}) if self.lora else self

    def _shifted(
        self, updates: Mapping[str, Factors], sign: int, lora: Mapping[str, Factors]
    ) -> Encoder:
        weights = {}
        for name, factors in updates.items():
            # On the CPU and in float64, so that the fingerprint is the same on every machine.
            down, up = (torch.from_numpy(factor).double() for factor in factors)
            weight = self.model.get_parameter(name)
            matrix = weight.cpu().double().view(len(up), -1)
            weights[name] = matrix.addmm(up, down, alpha=sign).view_as(weight).to(weight)
        clone = self.with_weights(weights)
        clone.lora = lora
        return clone

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights and of the settings that shape the computation."""
        config = [getattr(self.model.config, name, None) for name in _SHAPING_CONFIG]
        config += [self.spec.skipped_blocks, self.spec.final_norm, self.spec.sees_padding]
        digest = hashlib.sha256(repr(config).encode())
        for name, weight in sorted(self.trainable().items()):
            digest.update(name.encode())
            digest.update(weight.detach().cpu().contiguous().numpy().data)
        return digest.hexdigest()


def with_parameters(model: nn.Module, weights: Mapping[str, Tensor]) -> nn.Module:
    """A frozen copy that holds the given tensors, and shares the memory of all others."""
    shared: dict[int, Any] = {
        id(weight): nn.Parameter(weights.get(name, weight).detach(), False)
        for name, weight in model.named_parameters()
    }
    return copy.deepcopy(model, shared)


@contextmanager
def _rows_of_any_width(embeddings: nn.Module, shape: torch.Size) -> Iterator[None]:
    """CLIP refuses a row with more slots than it has positions, so each slot is given as a row."""

    def split(layer: object, args: tuple, inputs: dict[str, Tensor]) -> tuple[tuple, dict]:
        return args, {name: each.reshape(-1, 1) for name, each in inputs.items()}

    with (
        embeddings.register_forward_pre_hook(split, with_kwargs=True),
        embeddings.register_forward_hook(lambda layer, args, states: states.view(*shape, -1)),
    ):
        yield
