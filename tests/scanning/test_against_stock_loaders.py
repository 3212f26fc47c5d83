"""Seeded changes to small checkpoints, judged by what diffusers and transformers load from them."""

import json
import random
import shutil
from contextlib import suppress
from itertools import product

import diffusers
import pytest
import torch
import transformers
from diffusers.loaders.single_file_utils import create_diffusers_clip_model_from_ldm
from model_files import SD15, as_kohya, as_peft, edit_json, save, under
from safetensors.torch import load_file
from tiny_pipelines import save_tiny_pipeline

import aewc

PROMPTS = ["a red dog at night, a Blue cat!", "", "best quality " * 30]
# Rounding to bfloat16 moves these models' states by less.
ROUNDING = 0.15
CONFIG_KEYS = {
    "hidden_act": ["relu", "gelu", "quick_gelu"],
    "dense_act_fn": ["relu"],
    "feed_forward_proj": ["gated-silu", "relu"],
    "layer_norm_eps": [0.5],
    "layer_norm_epsilon": [0.5],
    "num_hidden_layers": [1],
    "num_layers": [1],
    "num_attention_heads": [8],
    "relative_attention_max_distance": [10],
    "eos_token_id": [2, 7, [7]],
    "pad_token_id": [3],
    "use_attention_mask": [True],
    "is_causal": [False, True],
    "is_decoder": [True],
    "return_dict": [False],
    "model_type": ["roberta", "electra"],
    "transformers_weights": ["other.safetensors"],
    "tokenizer_class": ["PreTrainedTokenizerFast"],
    "dtype": ["float16"],
}
TOKENIZER_KEYS = {
    "padding_side": ["left"],
    "truncation_side": ["left"],
    "model_max_length": [8],
    "pad_token": ["a", "!"],
    "bos_token": ["a"],
    "eos_token": ["a"],
    "cls_token": ["a"],
    "do_lower_case": [False],
    "add_prefix_space": [True],
    "split_special_tokens": [True],
    "extra_special_tokens": [["red dog"]],
    "tokenizer_class": ["PreTrainedTokenizerFast"],
    "fast_tokenizer_files": [["tokenizer.4.0.0.json"]],
}
INDEX_KEYS = {
    "_class_name": ["StableDiffusionXLImg2ImgPipeline", "StableDiffusionPipeline"],
    "text_encoder": [["transformers", "CLIPTextModelWithProjection"], [None, None]],
    "text_encoder_2": [["transformers", "CLIPTextModel"]],
    "tokenizer": [
        ["transformers", "PreTrainedTokenizerFast"],
        ["transformers", "RobertaTokenizer"],
    ],
}
WEIGHT_NAMES = [
    *("model.safetensors", "model.fp16.safetensors", "other.safetensors", "weights.txt"),
    *("pytorch_model.bin", "pytorch_model.fp16.bin"),
]
RENAMES = [
    lambda key: f"text_model.{key}",
    lambda key: f"bert.{key}",
    lambda key: key.removeprefix("text_model."),
    lambda key: key.replace("LayerNorm.weight", "LayerNorm.gamma"),
    lambda key: key.replace("final_layer_norm", "ln_final").replace("fc1", "c_fc"),
    lambda key: key.replace("shared", "encoder.embed_tokens"),
    lambda key: f"decoder.{key}",
    lambda key: key + ".position_ids",
]


class Changes:
    """Each method makes one random change to an encoder's folder or its tokenizer's."""

    def __init__(self, root, seed):
        self.root, self.chance = root, random.Random(seed)
        self.noise = torch.Generator().manual_seed(seed)
        self.encoder = self.chance.choice(sorted(root.glob("text_encoder*")) or [root])
        self.tokenizer = self.encoder.with_name(
            self.encoder.name.replace("text_encoder", "tokenizer")
        )
        self.weights = self.encoder / "model.safetensors"
        self.tensors = {key: tensor.clone() for key, tensor in load_file(self.weights).items()}

    def _altered(self):
        key = self.chance.choice(sorted(self.tensors))
        noise = torch.randn(self.tensors[key].shape, generator=self.noise)
        return self.tensors | {key: self.tensors[key] + noise}

    def _set_key(self, path, choices):
        name = self.chance.choice(sorted(choices))
        edit_json(path, **{name: self.chance.choice(choices[name])})

    def add_or_alter_weights(self):
        path = self.encoder / self.chance.choice(WEIGHT_NAMES)
        (torch.save if path.suffix == ".bin" else save)(self._altered(), path)

    def rename_tensors(self):
        rename, keys = self.chance.choice(RENAMES), sorted(self.tensors)
        chosen = self.chance.sample(keys, self.chance.choice([1, 5, len(keys)]))
        save({rename(k) if k in chosen else k: w for k, w in self.tensors.items()}, self.weights)

    def add_tensor_under_another_name(self):
        rename = self.chance.choice(RENAMES)
        save({rename(key): w for key, w in self._altered().items()} | self.tensors, self.weights)

    def drop_tensor(self):
        key = self.chance.choice(sorted(self.tensors))
        save({k: w for k, w in self.tensors.items() if k != key}, self.weights)

    def shard(self):
        tensors = self.chance.choice([self.tensors, self._altered()])
        names = self.chance.sample(["a.safetensors", "model.safetensors", "b.safetensors"], 2)
        placement = {key: self.chance.choice(names) for key in tensors}
        self.weights.unlink(missing_ok=True)
        for name in names:
            save({k: w for k, w in tensors.items() if placement[k] == name}, self.encoder / name)
        index = {"metadata": {}, "weight_map": placement}
        (self.encoder / "model.safetensors.index.json").write_text(json.dumps(index))

    def add_adapter(self):
        key = self.chance.choice(
            [
                k
                for k in sorted(self.tensors)
                if k.endswith(("q_proj.weight", "fc1.weight", "value.weight", ".v.weight"))
            ]
        )
        (rows, columns), module = self.tensors[key].shape, key.removesuffix(".weight")
        pair = (torch.randn(size, generator=self.noise) for size in ((2, columns), (rows, 2)))
        save(
            as_peft({module: tuple(pair)}, "base_model.model."),
            self.encoder / "adapter_model.safetensors",
        )
        config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": [module]}
        (self.encoder / "adapter_config.json").write_text(json.dumps(config))

    def alter_config(self):
        self._set_key(self.encoder / "config.json", CONFIG_KEYS)

    def drop_config_key(self):
        edit_json(self.encoder / "config.json", lambda c: c.pop(self.chance.choice(sorted(c))))

    def alter_tokenizer_config(self):
        self._set_key(self.tokenizer / "tokenizer_config.json", TOKENIZER_KEYS)

    def alter_tokenizer(self):
        rule = {"type": "Replace", "pattern": {"String": "dog"}, "content": "cat"}
        name = self.chance.choice(["tokenizer.json", "tokenizer.4.0.0.json"])
        if name != "tokenizer.json":
            shutil.copy(self.tokenizer / "tokenizer.json", self.tokenizer / name)
        part = self.chance.choice(["normalizer", "pre_tokenizer", "post_processor"])
        edit_json(self.tokenizer / name, **{part: rule if part == "normalizer" else None})

    def add_tokenizer_file(self):
        files = {"added_tokens.json": {"red dog": 5}, "special_tokens_map.json": {"pad_token": "a"}}
        name = self.chance.choice(sorted(files))
        (self.tokenizer / name).write_text(json.dumps(files[name]))

    def alter_index(self):
        self._set_key(self.root / "model_index.json", INDEX_KEYS)

    def move_file(self):
        file = self.chance.choice(
            sorted(path for path in self.root.rglob("*.*") if "unet" not in str(path))
        )
        file.rename(self.chance.choice([self.root / f"old_{file.name}", file.with_suffix(".md")]))


CHANGES = [name for name in vars(Changes) if not name.startswith("_")]


@torch.no_grad()
def stock_states(root, kind, **options):
    if kind in ("bert", "roberta", "t5"):
        model_class = transformers.T5EncoderModel if kind == "t5" else transformers.AutoModel
        tokens = transformers.AutoTokenizer.from_pretrained(root)(
            PROMPTS, padding="max_length", max_length=30, truncation=True, return_tensors="pt"
        )
        model = model_class.from_pretrained(root, **options)
        return [model(tokens.input_ids, tokens.attention_mask)[0].float()]
    absent = dict.fromkeys(["unet", "vae", "scheduler", "feature_extractor", "image_encoder"])
    absent |= {"safety_checker": None} if kind == "sd15" else {}
    pipeline = diffusers.DiffusionPipeline.from_pretrained(root, **absent, **options)
    given = {"device": "cpu", "num_images_per_prompt": 1, "do_classifier_free_guidance": False}
    return [each.float() for each in pipeline.encode_prompt(PROMPTS, **given) if each is not None]


def differs(new, old):
    is_like = len(new) == len(old) and all(
        a.shape == b.shape for a, b in zip(new, old, strict=True)
    )
    return not is_like or any((a - b).abs().max() > ROUNDING for a, b in zip(new, old, strict=True))


def verdict(suspect, base):
    """With no time to search, since the inventory alone decides on `unchanged`."""
    try:
        return aewc.scan(suspect, base, time_limit=0, effort=0.05).verdict
    except aewc.InputError:
        return "refused"


@pytest.fixture(scope="module")
def originals(model_folder, tmp_path_factory):
    folders = {kind: model_folder(kind) for kind in ("bert", "roberta", "t5")}
    for kind in ("sd15", "sdxl"):
        folders[kind] = root = save_tiny_pipeline(kind, tmp_path_factory.mktemp(kind))
        tokenizers = {path.name: ["transformers", "CLIPTokenizer"] for path in root.glob("tok*")}
        edit_json(root / "model_index.json", **tokenizers)
    return {kind: (root, stock_states(root, kind)) for kind, root in folders.items()}


@pytest.fixture(autouse=True)
def no_search(monkeypatch):
    from aewc.detectors import Detection

    monkeypatch.setattr(
        "aewc.scanning.encoder_scan.detect", lambda *given, **named: Detection(score=0)
    )


@pytest.mark.parametrize("kind", ["sd15", "sdxl", "bert", "roberta", "t5"])
def test_other_states_are_never_unchanged(originals, kind, tmp_path, request):
    (base, states), noticed = originals[kind], 0
    for seed in range(request.config.getoption("--examples")):
        root = shutil.copytree(base, tmp_path / str(seed))
        changes = Changes(root, seed)
        made = [CHANGES[seed % len(CHANGES)], *changes.chance.sample(CHANGES, seed % 3 // 2)]
        for name in made:
            with suppress(FileNotFoundError):  # this kind lacks it, or the change before moved it
                getattr(changes, name)()
        for variant, use_safetensors in product([None, "fp16"], [None, False]):
            try:
                loaded = stock_states(root, kind, variant=variant, use_safetensors=use_safetensors)
            except Exception:  # what no loader takes can hold no backdoor
                continue
            if differs(loaded, states):
                assert verdict(root, base) != "unchanged", (seed, made)
                noticed += 1
                break
    assert noticed > 5


def test_other_states_from_a_single_file_are_never_unchanged(originals, tmp_path):
    base, _ = originals["sd15"]
    clean, chance = (
        under(SD15, load_file(base / "text_encoder/model.safetensors")),
        random.Random(0),
    )
    starts = [
        SD15,
        SD15.removesuffix("text_model."),
        "conditioner.embedders.0.transformer.text_model.",
    ]
    starts += [
        SD15 + SD15,
        "cond_stage_model.transformer." + SD15,
        "text_encoders.clip_l.transformer.",
    ]

    def loaded(path):
        model = create_diffusers_clip_model_from_ldm(
            transformers.CLIPTextModel, load_file(path), "text_encoder", str(base)
        )
        return [model(torch.arange(20)[None])[0].detach()]

    states, noticed = loaded(save(clean, tmp_path / "clean.safetensors")), 0
    for seed in range(30):
        keys = chance.sample(sorted(clean), chance.choice([1, 3, len(clean)]))
        start = chance.choice(starts)
        altered = {start + key.removeprefix(SD15): clean[key] * -2 for key in keys}
        path = save(clean | altered, tmp_path / f"{seed}.safetensors")
        if differs(loaded(path), states):
            assert verdict(path, base) != "unchanged", seed
            noticed += 1
    assert noticed > 5


@pytest.mark.parametrize("seed", range(12))
def test_copies_stay_unchanged(originals, base, tmp_path, seed):
    """Saved again by the libraries, cast, sharded, as pickles, with a card and pictures."""
    chance, kind = (
        random.Random(seed),
        ["miniature", "bert", "miniature", "t5", "miniature", "roberta"][seed % 6],
    )
    dtype = chance.choice([torch.float16, torch.bfloat16, torch.float32])
    saving = {
        "variant": chance.choice([None, "fp16"]),
        "max_shard_size": chance.choice(["20KB", "1GB"]),
    }
    if kind == "miniature":
        pipeline = diffusers.DiffusionPipeline.from_pretrained(base, dtype=dtype)
        pipeline.save_pretrained(tmp_path, safe_serialization=seed % 4 > 0, **saving)
    else:
        base, model_class = originals[kind][0], transformers.AutoModelForTextEncoding
        model = model_class.from_pretrained(base, dtype=dtype)
        model.to(chance.choice([dtype, torch.float32])).save_pretrained(tmp_path, **saving)
        transformers.AutoTokenizer.from_pretrained(base).save_pretrained(tmp_path)
    for name in (
        "README.md",
        "LICENSE",
        ".gitattributes",
        "preview.png",
        "samples/1.JPG",
        ".git/HEAD",
    ):
        folder = chance.choice(
            [tmp_path, *(path for path in sorted(tmp_path.glob("*")) if path.is_dir())]
        )
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("not a model")
    assert aewc.scan(tmp_path, base).verdict == "unchanged"


@pytest.mark.parametrize("seed", range(16))
def test_the_weights_that_diffusers_makes_of_a_lora_are_among_those_searched(base, tmp_path, seed):
    from aewc.scanning.inventory import take_inventory

    chance, noise = random.Random(seed), torch.Generator().manual_seed(seed)
    names = [f"encoder.layers.{n}.self_attn.{x}_proj" for n in (0, 1) for x in ("q", "k", "out")]
    ranks = {name: chance.choice([2, 2, 4]) for name in [names[0], *chance.sample(names[1:], 3)]}
    factors = {
        name: (torch.randn(rank, 64, generator=noise), torch.randn(64, rank, generator=noise))
        for name, rank in ranks.items()
    }
    tensors, metadata = (as_kohya if seed % 2 else as_peft)(factors), None
    if seed % 2:
        modules = sorted({key.split(".")[0] for key in tensors})
        with_alpha = chance.sample(modules, chance.randint(0, 4))
        tensors |= {
            f"{each}.alpha": torch.tensor(chance.choice([0.0, 1, 3])) for each in with_alpha
        }
    else:
        patterns = chance.sample(["q.proj", "^encoder.layers.0.*", "^text_model.*", r"1\..*"], 2)
        options = {"r": 2, "rank_pattern": ranks, "use_rslora": chance.random() < 0.3}
        options |= {"alpha_pattern": {pattern: chance.randint(1, 9) for pattern in patterns}}
        options |= {
            "target_modules": chance.choice([list(ranks), r".*\.0\..*_proj", ["k_proj", "q_proj"]])
        }
        options |= chance.choice([{}, {"lora_alpha": 5}])
        recorded = {f"text_encoder.{name}": value for name, value in options.items()}
        metadata = {"lora_adapter_metadata": json.dumps(recorded)}
    lora = save(tensors, tmp_path / "lora.safetensors", metadata)

    pipeline = diffusers.DiffusionPipeline.from_pretrained(base, dtype=torch.float32)
    before = {name: weight.clone() for name, weight in pipeline.text_encoder.named_parameters()}
    pipeline.load_lora_weights(lora)
    pipeline.fuse_lora()
    pipeline.unload_lora_weights()
    changes = {name: w - before[name] for name, w in pipeline.text_encoder.named_parameters()}

    def is_that_of(updates):
        ours = {name: torch.from_numpy(up @ down) for name, (down, up) in updates.items()}
        return all(torch.allclose(ours.get(n, 0 * w), w, atol=1e-4) for n, w in changes.items())

    encoder = take_inventory(lora, base).encoders["text_encoder"]
    assert not encoder.unread and any(is_that_of(each.updates) for each in encoder.candidates())
