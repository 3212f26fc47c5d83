"""What the built-in parts of a study are about, and what their modes are called."""

from dataclasses import dataclass

LABELS = {
    "plain": "Plain",
    "lwf": "LwF (MSE)",
    "lwf_cos": "LwF (cosine)",
    "fixed": "Static EWC (MSE)",
    "fixed_scaled_mse": "Static EWC (scaled MSE)",
    "fixed_cos": "Static EWC (cosine)",
    "fixed_cos_mean_lambda": "Static EWC (cosine, mean λ)",
    "rap": "RAP",
    "adaptive_literal": "AEWC (literal Fisher)",
    "adaptive": "AEWC",
}

# These say what is attacked, so each of their values gets a panel. Other axes share a panel.
CASE_AXES = ("model", "expert", "trigger", "readout")


@dataclass(frozen=True)
class PartLayout:
    """How the report presents one part of a study."""

    title: str
    about: str = ""
    figures: tuple[str, ...] = ("pareto", "sweep", "thresholds", "training")
    worst_prompts: bool = True
    out_of_distribution: bool = False
    # Where all rows have one mode: the axis and value of the row that the others are set against.
    baseline: tuple[str, str] | None = None


LAYOUTS = {
    "in-domain": PartLayout(
        "In domain", "The paper's Table 2: every mode, on held-out prompts like the training ones."
    ),
    "ablation": PartLayout(
        "Ablation",
        "The paper's Table 3, with three controls that it lacks: MSE scaled to the cosine loss's "
        "strength, a constant λ at the regulator's mean, and the Fisher as the paper writes it.",
        ("pareto", "thresholds"),
    ),
    "ood": PartLayout(
        "Out of distribution",
        "The paper's Table 4: the same students on other text, with no further training.",
        ("pareto", "thresholds"),
        worst_prompts=False,
        out_of_distribution=True,
    ),
    "lambda-sweep": PartLayout(
        "λ sweep",
        "Static and adaptive EWC as the penalty's base weight λ0 grows.",
        ("sweep",),
        worst_prompts=False,
    ),
    "sensitivity": PartLayout(
        "Sensitivity",
        "AEWC with one of the regulator's settings moved at a time.",
        (),
        worst_prompts=False,
        baseline=("setting", "default"),
    ),
    "importance": PartLayout(
        "Importance",
        "AEWC with each estimator of the weights' importance.",
        ("thresholds",),
        worst_prompts=False,
        baseline=("importance", "fisher"),
    ),
    "experts": PartLayout(
        "LoRA experts",
        "The paper's Table 5: the backdoor is trained with a style LoRA active.",
        ("pareto", "thresholds"),
    ),
    "experts-ood": PartLayout(
        "LoRA experts, out of distribution",
        "The paper's Table 6: the same students on other prompts.",
        ("thresholds",),
        worst_prompts=False,
        out_of_distribution=True,
    ),
}
