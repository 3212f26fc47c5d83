"""The trainable copy of a teacher.

It holds only the token rows that a run can move. The other rows get no gradient from the losses
or the penalty, so their whole history is weight decay, which has a closed form.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from aewc.encoders import Encoder
from aewc.training.importance.kronecker import Importance, Kronecker
from aewc.training.update import FlatGroup

_OPTIMISER_STATE = ("shift", "first_moment", "second_moment")


class Student:
    """A trainable copy of a teacher, whose weights are views of flat tensors."""

    def __init__(self, teacher: Encoder, token_capacity: int, precision: torch.dtype) -> None:
        self.teacher = teacher
        self.token_capacity = token_capacity
        shapes = {name: tuple(weight.shape) for name, weight in teacher.trainable().items()}
        shapes[teacher.token_table_name] = (token_capacity, teacher.token_table.embedding_dim)
        # Autocast would cast the linear layers' weights on every pass; the update does it for free.
        linear = {
            name: shapes.pop(name)
            for name in list(shapes)
            if isinstance(teacher.model.get_submodule(name.rpartition(".")[0]), nn.Linear)
        }
        self.groups = [
            FlatGroup(linear, precision, teacher.device),
            FlatGroup(shapes, torch.float32, teacher.device),
        ]
        self._share_anchor_with_teacher()
        self.encoder = teacher.with_weights(self._views("weights"))
        self.at_start = teacher.with_weights(self._views("anchor"))
        trainable = self.encoder.trainable()
        self._gradients = [group.views(group.state.gradient) for group in self.groups]
        self._leaves = [
            trainable[name].requires_grad_() for names in self._gradients for name in names
        ]
        self._token_rows = torch.empty(0, dtype=torch.long)
        self.freeze_tokens = False
        self.factors: dict[str, Kronecker] = {}  # of the weights whose importance is no diagonal

    def _share_anchor_with_teacher(self) -> None:
        """θ* is the teacher's weights, so one copy serves both. Only the token rows differ."""
        weights = self.teacher.trainable()
        for name, anchor in self._views("anchor").items():
            if name != self.teacher.token_table_name:
                weights[name].data = anchor.copy_(weights[name])

    def _views(self, part: str) -> dict[str, Tensor]:
        return {
            name: view
            for group in self.groups
            for name, view in group.views(getattr(group.state, part)).items()
        }

    def reset(self, token_rows: np.ndarray, *, freeze_tokens: bool) -> None:
        """Become the teacher again. `token_rows` ascends, and holds the pad token's row."""
        self._token_rows = self.teacher.on_device(token_rows)
        self.freeze_tokens, self.factors = freeze_tokens, {}
        padding = self.teacher.token_table.padding_idx
        if padding is not None:
            self.encoder.token_table.padding_idx = int(np.searchsorted(token_rows, padding))
        for group in self.groups:
            for tensor in group.state:
                if tensor is not group.state.anchor:
                    tensor.zero_()
        rows = self._views("anchor")[self.teacher.token_table_name].zero_()
        rows[: len(token_rows)] = self.teacher.token_table.weight[self._token_rows]
        self.apply_shift()

    def set_importance(self, importance: Importance) -> None:
        for name, view in self._views("importance").items():
            value = importance[name]
            if isinstance(value, Kronecker):
                self.factors[name] = value.map(partial(Tensor.to, device=view.device))
                continue
            if name == self.teacher.token_table_name:
                value = value[self._token_rows.to(value.device)]
            view[: len(value)].copy_(value)

    def penalty_of_factors(self) -> Tensor:
        """F·(θ − θ*) of the weights that have `factors`, laid out as all groups' lines in turn."""
        flat = torch.cat([torch.zeros_like(group.state.shift) for group in self.groups])
        linear = self.groups[0]
        shifts, gradients = linear.views(linear.state.shift), linear.views(flat)
        for name, factors in self.factors.items():
            gradients[name].copy_(factors.times(shifts[name]))
        return flat

    def optimiser_state(self) -> dict[str, Tensor]:
        """Views of all that training has changed, less the token rows that are only filler."""
        rows = {self.teacher.token_table_name: len(self._token_rows)}
        return {
            f"{part}/{name}": view[: rows.get(name)]
            for part in _OPTIMISER_STATE
            for name, view in self._views(part).items()
        }

    def apply_shift(self) -> None:
        """Set the weights to θ* plus the shift."""
        for group in self.groups:
            torch.add(group.state.anchor, group.state.shift, out=group.state.weights)

    def backward(self, loss: Tensor, *, accumulate: bool) -> None:
        found = iter(torch.autograd.grad(loss, self._leaves, materialize_grads=True))
        store = torch._foreach_add_ if accumulate else torch._foreach_copy_
        for gradients in self._gradients:
            store(list(gradients.values()), [next(found) for _ in gradients])
        if self.freeze_tokens:
            self._gradients[-1][self.teacher.token_table_name].zero_()

    def export(self, decay_so_far: float) -> Encoder:
        """A float32 encoder with the whole token table, which later steps do not change."""
        shifts = self._views("shift")
        weights = {name: anchor + shifts[name] for name, anchor in self._views("anchor").items()}
        name = self.teacher.token_table_name
        moved_rows = weights.pop(name)[: len(self._token_rows)]
        if not self.freeze_tokens:
            weights[name] = self.teacher.token_table.weight * decay_so_far
            weights[name][self._token_rows] = moved_rows
        return self.teacher.with_weights(weights)
