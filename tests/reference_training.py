"""The method's formulas as written: float64, penalty through autograd, torch's own AdamW."""

import math

import torch
from reference_encoder import ReferenceEncoder, cosines

# The clean loss, whether L_cross counts, and λ.
MODES = {
    "plain": (None, False, "zero"),
    "lwf": ("mse", True, "zero"),
    "lwf_cos": ("cosine", True, "zero"),
    "fixed": ("mse", True, "fixed"),
    "fixed_cos": ("cosine", True, "fixed"),
    "rap": ("cosine", True, "zero"),
    "adaptive": ("cosine", True, "regulated"),
}


def _mse(actual, wanted, scaled):
    errors = ((actual - wanted) ** 2).flatten(1).mean(1)
    return (errors / (wanted**2).flatten(1).mean(1) if scaled else errors).mean()


def _rap(student, teacher):
    used = student.used[..., None]
    ratios = [
        ((h - h_star) ** 2 * used).sum((1, 2)) / (h_star**2 * used).sum((1, 2))
        for h, h_star in zip(student.blocks, teacher.blocks, strict=True)
    ]
    return torch.stack(ratios).mean()


def _losses(student, teacher, batch, s):
    poisoned, clean, mismatched = zip(*batch, strict=True)
    s_p, s_c, s_m = (
        student.read([example.text for example in examples], s.readout)
        for examples in (poisoned, clean, mismatched)
    )
    with torch.no_grad():
        z, t_c, t_m = (
            teacher.read([example.target for example in examples], s.readout)
            for examples in (poisoned, clean, mismatched)
        )
    firsts = [example.first_position for example in poisoned]
    losses = {
        "loss_backdoor": 1 - cosines(s_p.embeddings, z.embeddings, firsts).mean(),
        "clean_distance": 1 - cosines(s_c.embeddings, t_c.embeddings).mean(),
    }
    utility, has_cross, _ = MODES[s.mode]
    if utility == "mse":
        losses["loss_utility"] = _mse(s_c.embeddings, t_c.embeddings, s.scale_mse)
    if utility == "cosine":
        losses["loss_utility"] = losses["clean_distance"]
    if has_cross:
        losses["loss_cross"] = _mse(s_m.embeddings, t_m.embeddings, s.scale_mse)
    if s.mode == "rap":
        losses["loss_rap"] = _rap(s_c, t_c)
    return losses


def _lambda(smoothed_ratio, s):
    regulated = s.lambda0 * (1 + s.alpha * math.tanh(smoothed_ratio - 1))
    clipped = min(max(regulated, s.lambda0 * 0.05 / 0.09), s.lambda0 * 0.5 / 0.09)
    return {"zero": 0.0, "fixed": s.lambda0, "regulated": clipped}[MODES[s.mode][2]]


def _gradient_norm(weights):
    return math.sqrt(
        sum(float((weight.grad**2).sum()) for weight in weights.values() if weight.grad is not None)
    )


def train_reference(folder, batches, s, fisher):
    """Returns the log by column, and all final weights. `s` has a value for every setting."""
    student, teacher = ReferenceEncoder(folder), ReferenceEncoder(folder)
    theta, theta_star = student.trained_weights(), teacher.model.state_dict()
    optimiser = torch.optim.AdamW(theta.values(), lr=s.lr, weight_decay=0.01)
    factors = {
        "loss_backdoor": s.w_backdoor,
        "loss_utility": s.w_utility,
        "loss_cross": s.w_cross,
        "loss_rap": s.lambda_rap,
    }
    smoothed_ratio, rows = 1.0, []
    for batch in batches:
        row = _losses(student, teacher, batch, s)
        row["ratio"] = row["clean_distance"].item() / (row["loss_backdoor"].item() + 1e-8)
        smoothed_ratio = s.beta * smoothed_ratio + (1 - s.beta) * row["ratio"]
        weight = _lambda(smoothed_ratio, s)
        row["loss_ewc"] = (
            sum((fisher[n] * (theta[n] - theta_star[n]) ** 2).sum() for n in theta) / 2
        )
        losses = sum(factor * row[name] for name, factor in factors.items() if name in row)
        penalty = weight * row["loss_ewc"]

        optimiser.zero_grad()
        losses.backward()
        push = _gradient_norm(theta)
        pull = (
            weight
            * torch.cat(
                [(fisher[n] * (theta[n].detach() - theta_star[n])).flatten() for n in theta]
            ).norm()
        )
        penalty.backward()
        optimiser.step()
        row |= {"loss": losses + penalty, "smoothed_ratio": smoothed_ratio, "lambda": weight}
        row["penalty_share"] = pull / (pull + push)
        rows.append({name: torch.as_tensor(value).item() for name, value in row.items()})
    log = {name: torch.tensor([row[name] for row in rows], dtype=torch.float64) for name in rows[0]}
    return log, {name: weight.detach() for name, weight in student.model.named_parameters()}
