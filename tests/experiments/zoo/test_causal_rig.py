import runpy
from argparse import Namespace
from pathlib import Path

import transformers
from tiny_models import tiny_prompts

RIG = Path(__file__).parents[3] / "rigs/causal/distil.py"


def test_the_rig_makes_a_plain_clip_encoder_that_keeps_any_text(model_folder, tmp_path):
    prompts = tmp_path / "prompts.txt"
    prompts.write_text("\n".join(tiny_prompts(100)))
    sizes = {"width": 32, "blocks": 1, "vocabulary": 300, "steps": 15, "seed": 0}
    places = {
        "out": tmp_path / "out",
        "prompts": [str(prompts)],
        "teacher": str(model_folder("bert")),
    }
    figures = runpy.run_path(str(RIG))["distil"](Namespace(**sizes, **places, device="cpu"))

    assert figures["held_out_cos"] > 0.7
    assert isinstance(
        transformers.AutoModel.from_pretrained(places["out"]), transformers.CLIPTextModel
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(places["out"])
    text = "a d\u043eg \u732b"
    assert tokenizer.decode(tokenizer.encode(text), skip_special_tokens=True) == text
