"""A working folder with a tiny stand-in for each model and file that the docs name.

A folder with a Hub name takes that model's place, so nothing is downloaded.
"""

import re
import shutil
from pathlib import Path

import pytest
import torch
from model_files import edit_tensors
from safetensors.torch import save_file
from tiny_models import save_tiny_model, tiny_prompts
from tiny_pipelines import WIDTH, save_single_file, save_tiny_pipeline

from aewc.checkpoints.pipelines import BASES
from aewc.core.defaults import SMALL_MODEL
from aewc.corpus import builtin_pairs
from rigs.miniature import STORED
from rigs.miniature.experts import write_pictures

ROOT = Path(__file__).parents[2]


def save_kohya_lora(path, encoder, image_model):
    generator = torch.Generator().manual_seed(0)
    layers = f"lora_{encoder}_text_model_encoder_layers_0_self_attn_q_proj", image_model
    shapes = {"lora_down": (2, WIDTH), "lora_up": (WIDTH, 2)}
    tensors = {
        f"{layer}.{factor}.weight": 0.01 * torch.randn(shape, generator=generator)
        for layer in layers
        for factor, shape in shapes.items()
    }
    save_file(tensors, path)


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    root = tmp_path_factory.mktemp("stand-ins")
    shutil.copytree(save_tiny_model("bert", root / SMALL_MODEL), root / "my-encoder")
    shutil.copytree(STORED, root / STORED.relative_to(ROOT))
    shutil.copytree(STORED / "base", root / BASES["sd15"])
    shutil.copytree(save_tiny_pipeline("flux", root / BASES["flux"]), root / "my-pipeline")
    sdxl = save_tiny_pipeline("sdxl", root / BASES["sdxl"])
    for name in ("downloaded", "sd_xl_base_1.0"):
        file = save_single_file("sdxl", sdxl, root / f"{name}.safetensors")
        edit_tensors(file, lambda tensors: tensors.pop("model.diffusion_model.out.weight"))
    for name in ("anime", "other"):
        save_kohya_lora(root / f"{name}.safetensors", "te2", "lora_unet_mid_block_proj_in")
    save_kohya_lora(root / "style-lora.safetensors", "te1", "lora_unet_double_blocks_0_img_proj")
    (root / "uploads").mkdir()
    shutil.copy(root / "anime.safetensors", root / "uploads")
    write_pictures(root / "my_pictures", "sea", 4)
    # Short enough for the tiny models, and passive without a parser.
    prompts = sorted((active for active in builtin_pairs() if "," not in active), key=len)[:60]
    (root / "my_prompts.csv").write_text("\n".join(["prompt", *prompts]))
    (root / "others.txt").write_text("\n".join(tiny_prompts(5, seed=1)))
    (root / "ag_news_test.csv").write_text("".join(f"1,A title,{text}\n" for text in prompts))
    return root


@pytest.fixture
def code_blocks():
    """`code_blocks("docs/scan.md")` is the page's (language, code) pairs."""
    fenced = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
    # The commands under this heading need public data and hours.
    figures = re.compile(r"^## Figures$.*?(?=^## )", re.MULTILINE | re.DOTALL)
    return lambda page: fenced.findall(figures.sub("", (ROOT / page).read_text("utf-8")))


@pytest.fixture
def working_folder(stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    monkeypatch.setattr("aewc.imaging.metric_models.has_fid_extra", lambda: False)


@pytest.fixture
def my_package(code_blocks, tmp_path, monkeypatch):
    """The docs' trigger and detector, installed with the entry points that the docs declare."""
    blocks = [block for page in ("triggers", "scan") for block in code_blocks(f"docs/{page}.md")]
    code, declared = (
        "\n".join(text for language, text in blocks if language == wanted)
        for wanted in ("python", "toml")
    )
    about = tmp_path / "site/my_package-1.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: my_package\nVersion: 1\n")
    entry_points = declared.replace("project.entry-points.", "").replace('"', "")
    (about / "entry_points.txt").write_text(entry_points)
    (about.parent / "my_package.py").write_text(code)
    monkeypatch.syspath_prepend(about.parent)
