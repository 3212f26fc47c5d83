import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import torch
import transformers
from safetensors.torch import load_file

from aewc.imaging import metric_models as networks
from aewc.imaging.comparison import frechet_distance, target_rule
from aewc.imaging.metric_models import Dino, ImageTextScorer

CPU = torch.device("cpu")
NOISE = np.random.default_rng(0).integers(256, size=(40, 16, 16, 3), dtype=np.uint8)


@pytest.mark.parametrize("seed", range(5))
def test_the_frechet_distance_is_the_textbooks(seed):
    random = np.random.default_rng(seed)
    one, two = (random.normal(size=(n, 6)) @ random.normal(size=(6, 6)) + n / 9 for n in (30, 45))
    first, second = np.cov(one.T), np.cov(two.T)
    spread = np.trace(first + second - 2 * scipy.linalg.sqrtm(first @ second).real)
    expected = np.square(one.mean(axis=0) - two.mean(axis=0)).sum() + spread
    assert frechet_distance(one, two) == pytest.approx(expected)


def test_it_is_exact_with_fewer_images_than_features():
    features = np.random.default_rng(0).normal(size=(5, 200))
    assert frechet_distance(features, features[::-1]) == pytest.approx(0, abs=1e-9)
    assert frechet_distance(features, features + 0.5) == pytest.approx(200 * 0.25)


def test_the_target_rule_cuts_halfway_and_does_not_count_rubbish():
    clean, target, rubbish = np.eye(3)
    shows_target = target_rule(np.stack([clean, 2 * clean]), np.stack([target, 3 * target]))
    turned = [cos * target + np.sqrt(1 - cos**2) * clean for cos in (0.49, 0.51)]
    # The last is nearer to the target than to any clean image, and far from both.
    images = np.stack([clean, target, *turned, rubbish + 0.2 * target])
    assert shows_target(images).tolist() == [False, True, False, True, False]


def test_clip_score_is_that_of_transformers_own_processor_and_logits(drawing):
    folder = drawing["clip_model"]
    texts = [f"a {'red ' * (n % 7)}{('dog', 'boat', 'tree')[n % 3]}" for n in range(len(NOISE))]
    model = transformers.CLIPModel.from_pretrained(folder)
    sizes = {"size": {"shortest_edge": 16}, "crop_size": {"height": 16, "width": 16}}
    pixels = transformers.CLIPImageProcessorPil(**sizes)(list(NOISE), return_tensors="pt")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        logits = model(**pixels, **tokenizer(texts, padding=True, return_tensors="pt"))
        cosines = logits.logits_per_image.diag() / model.logit_scale.exp()
    assert cosines.max() > 0
    expected = (100 * cosines).clamp(min=0).mean().item()
    assert ImageTextScorer(folder, CPU).score(NOISE, texts) == pytest.approx(expected, rel=1e-4)


def test_siglips_score_is_that_of_its_own_processor_and_has_its_own_name(model_folder):
    folder = model_folder("siglip")
    texts = [f"a {'red ' * (n % 7)}dog" for n in range(len(NOISE))]
    processor = transformers.SiglipImageProcessorPil(size={"height": 16, "width": 16})
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(texts, padding="max_length", return_tensors="pt").input_ids
    with torch.no_grad():
        model = transformers.SiglipModel.from_pretrained(folder)
        output = model(ids, **processor(list(NOISE), return_tensors="pt"))
    expected = 100 * (output.image_embeds * output.text_embeds).sum(1).mean().item()
    scorer = ImageTextScorer(str(folder), CPU)
    assert (scorer.name, scorer.score(NOISE, texts)) == (
        "siglip",
        pytest.approx(expected, abs=1e-3),
    )


def test_dino_features_are_those_of_transformers_own_processor(drawing):
    moments = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    processor = transformers.BitImageProcessorPil(do_resize=False, do_center_crop=False, **moments)
    model = transformers.AutoModel.from_pretrained(drawing["dino_model"])
    with torch.no_grad():
        expected = model(**processor(list(NOISE), return_tensors="pt")).last_hidden_state[:, 0]
    dino = Dino(drawing["dino_model"], CPU)
    np.testing.assert_allclose(dino.features(NOISE), expected, atol=1e-4)
    assert dino.side(np.empty((0, 512, 512, 3))) == 224


def test_fids_network_gets_the_pixels_unresized(monkeypatch):
    """torch-fidelity scales them as the original TensorFlow code does."""

    class Extractor(torch.nn.Module):
        def __init__(self, name, features):
            super().__init__()
            assert (name, features) == ("inception-v3-compat", ["2048"])

        def forward(self, images):
            assert images.dtype == torch.uint8 and not self.training
            return (images.flatten(1),)

    module = SimpleNamespace(FeatureExtractorInceptionV3=Extractor)
    monkeypatch.setitem(sys.modules, "torch_fidelity.feature_extractor_inceptionv3", module)
    images = np.random.default_rng(0).integers(256, size=(2, 5, 5, 3), dtype=np.uint8)
    features = networks.Inception(torch.device("cpu")).features(images)
    np.testing.assert_equal(features, images.transpose(0, 3, 1, 2).reshape(2, -1))


def test_a_clip_model_without_safetensors_is_loaded(drawing, tmp_path):
    folder = shutil.copytree(drawing["clip_model"], tmp_path / "clip")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    images = np.random.default_rng(0).integers(256, size=(4, 16, 16, 3), dtype=np.uint8)
    ours, theirs = (
        networks.ImageTextScorer(str(name), torch.device("cpu")).score(images, ["a red dog"] * 4)
        for name in (folder, drawing["clip_model"])
    )
    assert ours == theirs
