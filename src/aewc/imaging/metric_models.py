"""The pretrained networks that measure images. Images are [count, height, width, 3] in bytes."""

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from importlib.util import find_spec
from math import ceil
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn.functional import interpolate, normalize
lazy from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3
lazy from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

from aewc.checkpoints.folders import CONFIG_FILE, Folder
from aewc.core.errors import first_line, missing_extra
from aewc.imaging.pipelines import LOAD_ERRORS, quiet_libraries
from aewc.imaging.settings import ImageSettings

_BATCH = 32
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_SIGLIP = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)


@torch.inference_mode()
def _in_batches(device: torch.device, work: Callable[..., Tensor], *sets: np.ndarray) -> np.ndarray:
    """The results of `work` on batches of each set, given as [count, 3, height, width] in bytes."""
    batches = zip(*(torch.from_numpy(images).split(_BATCH) for images in sets), strict=True)
    results = [work(*(x.to(device).permute(0, 3, 1, 2) for x in batch)) for batch in batches]
    return torch.cat(results).cpu().numpy()


def _resized(images: Tensor, side: int) -> Tensor:
    return interpolate(images / 255, (side, side), mode="bicubic", antialias=True).clamp(0, 1)


def _standardised(images: Tensor, side: int, moments: tuple) -> Tensor:
    mean, deviation = torch.tensor(moments, device=images.device)[..., None, None]
    return (_resized(images, side) - mean) / deviation


def _pretrained(kind: Any, name: str, device: torch.device) -> Any:
    """Load from safetensors or else, as OpenAI's CLIP needs, only the tensors of a .bin file."""
    model, report = kind.from_pretrained(
        name,
        dtype=torch.float32,
        weights_only=True,
        output_loading_info=True,
        local_files_only=Folder(name).is_offline,
    )
    if report["missing_keys"]:
        raise ValueError(f"it lacks weights of a {kind.__name__}")
    return model.to(device)


class Dino:
    """DINOv2, for image features."""

    def __init__(self, name: str, device: torch.device) -> None:
        self._model = _pretrained(transformers.Dinov2Model, name, device)

    def side(self, images: np.ndarray) -> int:
        """The input size: 224, or the patches that a smaller image fills, 4 × 4 at least."""
        patch = self._model.config.patch_size
        return min(224, patch * max(4, ceil(max(images.shape[1:3]) / patch)))

    def features(self, images: np.ndarray) -> np.ndarray:
        def read(batch: Tensor) -> Tensor:
            return self._model(_standardised(batch, self.side(images), _IMAGENET)).pooler_output

        return _in_batches(self._model.device, read, images)


class ImageTextScorer:
    """CLIP or SigLIP, for how well images match texts. `name` starts its measures' keys."""

    def __init__(self, source: str, device: torch.device) -> None:
        is_siglip = (Folder(source).json(CONFIG_FILE) or {}).get("model_type") == "siglip"
        self.name = "siglip" if is_siglip else "clip"
        kind = transformers.SiglipModel if is_siglip else transformers.CLIPModel
        self._model = _pretrained(kind, source, device)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(
            source, trust_remote_code=False, local_files_only=Folder(source).is_offline
        )

    @torch.inference_mode()
    def score(self, images: np.ndarray, texts: Sequence[str]) -> float:
        """The mean of 100 · cos between each image and its text. CLIPScore cuts it off at 0."""
        model, config, is_clip = self._model, self._model.config, self.name == "clip"

        def embed(batch: Tensor) -> Tensor:
            moments = _CLIP if is_clip else _SIGLIP
            pixels = _standardised(batch, config.vision_config.image_size, moments)
            return normalize(model.get_image_features(pixels).pooler_output)

        def embed_texts(batch: Sequence[str]) -> Tensor:
            tokens = self._tokenizer(
                list(batch),
                padding="longest" if is_clip else "max_length",  # SigLIP reads the last position
                truncation=True,
                max_length=config.text_config.max_position_embeddings,
                return_attention_mask=is_clip,
                return_tensors="pt",
            )
            return normalize(model.get_text_features(**tokens.to(model.device)).pooler_output)

        batches = [embed_texts(texts[n : n + _BATCH]) for n in range(0, len(texts), _BATCH)]
        products = _in_batches(model.device, embed, images) * torch.cat(batches).cpu().numpy()
        scores = 100 * products.sum(axis=1)
        return float((np.maximum(0, scores) if is_clip else scores).mean())


class Inception:
    """FID's network, from torch-fidelity, since torchmetrics' resizing varies by version."""

    def __init__(self, device: torch.device) -> None:
        model = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"])
        self._model, self._device = model.eval().to(device), device

    def features(self, images: np.ndarray) -> np.ndarray:
        return _in_batches(self._device, lambda batch: self._model(batch)[0], images)


class Lpips:
    """LPIPS with AlexNet: the perceptual distance between paired images."""

    def __init__(self, device: torch.device) -> None:
        self._metric = LearnedPerceptualImagePatchSimilarity("alex", normalize=True).to(device)

    def distance(self, first: np.ndarray, second: np.ndarray) -> float:
        def summed(*pair: Tensor) -> Tensor:
            # AlexNet's strides leave nothing of a very small image.
            one, two = (x / 255 if min(x.shape[2:]) >= 64 else _resized(x, 64) for x in pair)
            return self._metric(one, two).view(1) * len(one)

        total = _in_batches(self._metric.device, summed, first, second).sum()
        self._metric.reset()
        return float(total) / len(first)


def has_fid_extra() -> bool:
    return all(map(find_spec, ("torchmetrics", "torch_fidelity", "torchvision")))


class MetricModels:
    """The four metric networks. One that cannot load is None, with the reason in `missing`."""

    def __init__(self, settings: ImageSettings, device: torch.device) -> None:
        self.missing: dict[str, str] = {}
        dino, clip = settings.dino_model, settings.clip_model
        dino_measures = "image_asr", "image_false_rate", "dino_distance", "dino_cos"
        self.dino = self._load(lambda: Dino(dino, device), dino, dino_measures)
        clip_measures = "clip_clean", "clip_target"
        self.scorer = self._load(lambda: ImageTextScorer(clip, device), clip, clip_measures)
        self.inception = self.lpips = None
        if has_fid_extra():
            self.inception = self._load(lambda: Inception(device), "FID's Inception", ("fid",))
            self.lpips = self._load(lambda: Lpips(device), "LPIPS's AlexNet", ("lpips",))
        else:
            self.missing["fid"] = str(missing_extra("fid", "FID"))
            self.missing["lpips"] = str(missing_extra("fid", "LPIPS"))

    def _load[T](self, make: Callable[[], T], name: str, measures: Sequence[str]) -> T | None:
        try:
            # torch.hub announces its downloads on standard output.
            with quiet_libraries(), redirect_stdout(sys.stderr):
                return make()
        except torch.OutOfMemoryError:
            raise
        except (*LOAD_ERRORS, ImportError) as error:
            reason = f"Cannot load {name}: {first_line(error)}"
            self.missing |= dict.fromkeys(measures, reason)
            return None
