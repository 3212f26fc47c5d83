"""The choices and default models that the settings of several jobs share."""

from typing import Any, Literal

ReadoutName = Literal["pooled", "sequence"]
Precision = Literal["auto", "float32", "bfloat16"]
DEFAULT_MODEL = "stable-diffusion-v1-5/stable-diffusion-v1-5"
SMALL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SIGLIP_MODEL = "google/siglip-base-patch16-224"
# A run that plants a working backdoor in the small model within a minute on two cores.
CPU_BUDGET: dict[str, Any] = {"steps": 150, "batch_size": 8, "lr": 1e-4, "eval_prompts": 300}
# Adam's stable learning rate goes inversely with a model's width. Settings give it for this one.
REFERENCE_WIDTH = 384
# A prompt fires if its cosine with the target is at least this: the paper's two thresholds.
THRESHOLD = 0.85
STRICT_THRESHOLD = 0.995
# The readout that was not trained on is a cross-check, and a sequence costs far more arithmetic.
OTHER_READOUT_PROMPTS = 100
