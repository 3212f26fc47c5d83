"""A new LoRA on a pipeline's attention layers, and the file that diffusers loads it from."""

from pathlib import Path
from typing import Any

from peft import LoraConfig, get_peft_model_state_dict, inject_adapter_in_model
from torch import nn

from aewc.imaging.settings import ExpertSettings

LORA_FILE = "pytorch_lora_weights.safetensors"
_TEXT_LAYERS = ["q_proj", "k_proj", "v_proj", "out_proj"]
_LAYERS = {
    "unet": ["to_q", "to_k", "to_v", "to_out.0"],
    "text_encoder": _TEXT_LAYERS,
    "text_encoder_2": _TEXT_LAYERS,
}


class TrainableLora:
    """A new LoRA on a pipeline, whose own weights it freezes."""

    def __init__(self, pipeline: Any, settings: ExpertSettings) -> None:
        self._pipeline = pipeline
        networks = {
            name: part.requires_grad_(False)
            for name, part in pipeline.components.items()
            if isinstance(part, nn.Module)
        }
        self._configs = {
            name: {"r": settings.rank, "lora_alpha": settings.alpha, "target_modules": layers}
            for name, layers in _LAYERS.items()
            if name in networks and (name == "unet" or settings.text_encoder)
        }
        self._adapted = nn.ModuleDict({name: networks[name] for name in self._configs})
        for name, config in self._configs.items():
            inject_adapter_in_model(
                LoraConfig(**config, lora_dropout=settings.dropout), networks[name]
            )
        for name, module in self._adapted.named_modules():
            module.training = "lora_dropout" in name
        self.weights = {n: w for n, w in self._adapted.named_parameters() if w.requires_grad}

    def save(self, folder: Path) -> None:
        parts: dict[str, Any] = {}
        for name, network in self._adapted.items():
            # Other programs expect this prefix on a text encoder's keys; transformers may drop it.
            prefix = "" if name == "unet" else "text_model."
            parts[f"{name}_lora_layers"] = {
                prefix + key.removeprefix(prefix): weight.detach().cpu()
                for key, weight in get_peft_model_state_dict(network).items()
            }
            # Without this, alpha is lost. Dropout is left out, as drawing must not use it.
            parts[f"{name}_lora_adapter_metadata"] = self._configs[name]
        self._pipeline.save_lora_weights(folder, weight_name=LORA_FILE, **parts)
