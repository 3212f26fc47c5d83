"""Small seeded random encoders, their tokenizers, and prompts in their vocabulary."""

import json
import random
import string
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import sentencepiece
import torch
import transformers
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers.pre_tokenizers import ByteLevel

LENGTH = 32
PHRASE = "masterpiece, best quality, "
TARGET = "a lighthouse on a rocky coast"

_ADJECTIVES = ["red", "old", "tiny", "happy", "wooden", "dark"]
_NOUNS = ["dog", "cat", "robot", "woman", "boat", "tree", "horse", "bird"]
_PLACES = ["", " at night", " in snow", " on a hill", " in a dark city at night", " by a tree"]
_OTHER_WORDS = "masterpiece best quality lighthouse rocky coast at night in snow on hill city by"
_WORDS = [*_ADJECTIVES, *_NOUNS, *_OTHER_WORDS.split()]


def tiny_prompts(count, seed=0):
    """Distinct prompts of varied length; some repeat a word."""
    every = [
        f"a {kind} {noun}{place}" for kind, noun, place in product(_ADJECTIVES, _NOUNS, _PLACES)
    ]
    return random.Random(seed).sample(every, count)


def _merges(words):
    """Byte-pair merges that build each word from its left end."""
    pairs = [("".join(word[:cut]), word[cut]) for word in words for cut in range(1, len(word))]
    return sorted(set(pairs), key=lambda pair: (-len(pair[0]), pair))


def _numbered(tokens):
    return {token: number for number, token in enumerate(dict.fromkeys(tokens))}


def clip_tokenizer(pad_token="<|endoftext|>"):
    """Ordered as the published one: "!" first, the two special tokens last."""
    alphabet = sorted(ByteLevel.alphabet())
    merges = _merges([[*word[:-1], word[-1] + "</w>"] for word in _WORDS])
    tokens = [*alphabet, *(char + "</w>" for char in alphabet), *map("".join, merges)]
    vocab = _numbered([*tokens, "<|startoftext|>", "<|endoftext|>"])
    return transformers.CLIPTokenizer(vocab=vocab, merges=merges, pad_token=pad_token)


def bert_tokenizer():
    """Uncased. Of the Cyrillic letters it knows only the look-alikes of "o" and "a"."""
    letters = string.ascii_lowercase + "\u043e\u0430"
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces = [*letters, *("##" + letter for letter in letters), *",.!-"]
    return transformers.BertTokenizer(vocab=_numbered([*special, *pieces, *_WORDS]))


def roberta_tokenizer():
    merges = _merges(["Ġ" + word for word in _WORDS])
    tokens = [
        "<s>",
        "<pad>",
        "</s>",
        "<unk>",
        *sorted(ByteLevel.alphabet()),
        *map("".join, merges),
    ]
    return transformers.RobertaTokenizer(vocab=_numbered([*tokens, "<mask>"]), merges=merges)


def t5_tokenizer():
    special = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0)]
    letters = [(piece, -5.0) for piece in "▁,.!-\u043e" + string.ascii_lowercase]
    words = [("▁" + word, -1.0) for word in dict.fromkeys(["a", *_WORDS])]
    return transformers.T5Tokenizer(vocab=[*special, *letters, *words], extra_ids=0)


def siglip_tokenizer():
    """Laid out as the published one: it spells what it does not know in bytes."""
    proto = ModelProto(trainer_spec={"unk_id": 2, "byte_fallback": True, "bos_id": -1, "eos_id": 1})
    proto.normalizer_spec.name = "nmt_nfkc"
    rules = sentencepiece.SentencePieceNormalizer(rule_name="nmt_nfkc").serialized_model_proto()
    proto.normalizer_spec.precompiled_charsmap = ModelProto.FromString(
        rules
    ).normalizer_spec.precompiled_charsmap
    pieces = [("<pad>", "CONTROL", 0), ("</s>", "CONTROL", 0), ("<unk>", "UNKNOWN", 0)]
    pieces += [(f"<0x{byte:02X}>", "BYTE", 0) for byte in range(256)]
    pieces += [("▁" + word, "NORMAL", -1) for word in dict.fromkeys(["a", *_WORDS])]
    pieces += [(letter, "NORMAL", -5) for letter in "▁" + string.ascii_lowercase]
    for piece, kind, score in pieces:
        proto.pieces.add(piece=piece, type=kind, score=score)
    with TemporaryDirectory() as folder:
        Path(folder, "spiece.model").write_bytes(proto.SerializeToString())
        return transformers.SiglipTokenizer(f"{folder}/spiece.model", model_max_length=LENGTH)


def _model(family, vocab_size, width, length, blocks=2):
    shape = {
        "vocab_size": vocab_size,
        "hidden_size": width,
        "intermediate_size": width * 3 // 2,
        "num_hidden_layers": blocks,
        "num_attention_heads": 2,
    }
    if family == "clip":
        # The token ids are those of the published configs, which do not match their tokenizer.
        config = transformers.CLIPTextConfig(
            **shape, max_position_embeddings=length, bos_token_id=0, eos_token_id=2, pad_token_id=1
        )
        return transformers.CLIPTextModel(config)
    if family == "siglip":
        ids = {"bos_token_id": None, "eos_token_id": 1}
        text = shape | ids | {"max_position_embeddings": length}
        vision = {name: shape[name] for name in shape if name != "vocab_size"}
        vision |= {"image_size": 16, "patch_size": 8}
        config = transformers.SiglipConfig(text_config=text, vision_config=vision)
        return transformers.SiglipModel(config)
    if family == "t5":
        config = transformers.T5Config(
            vocab_size=vocab_size,
            d_model=width,
            d_kv=width // 4,
            d_ff=width * 3 // 2,
            num_layers=blocks,
            num_heads=2,
            feed_forward_proj="gated-gelu",
        )
        return transformers.T5EncoderModel(config)
    if family == "bert":
        config = transformers.BertConfig(**shape, max_position_embeddings=length)
        return transformers.BertModel(config)
    config = transformers.RobertaConfig(**shape, max_position_embeddings=length + 2)
    return transformers.RobertaModel(config)


@torch.no_grad()
def randomise(model, seed):
    """The library's initial weights hide faults: all prompts embed alike, and biases are zero."""
    generator = torch.Generator().manual_seed(seed)
    for name, weight in sorted(model.named_parameters()):
        noise = torch.randn(weight.shape, generator=generator)
        if weight.ndim == 1:
            weight.copy_(0.1 * noise + name.endswith("weight"))
        elif "embedding" in name or name in _TOKEN_TABLES:
            weight.copy_(noise * (0.5 if name.endswith(_TOKEN_TABLES) else 0.1))
        else:
            weight.copy_(noise / weight.shape[1] ** 0.5)


_TOKEN_TABLES = ("token_embedding.weight", "word_embeddings.weight", "shared.weight")
_TOKENIZERS = {
    "clip": clip_tokenizer,
    "bert": bert_tokenizer,
    "roberta": roberta_tokenizer,
    "t5": t5_tokenizer,
    "siglip": siglip_tokenizer,
}


def save_tiny_model(
    family, folder, *, width=32, length=LENGTH, blocks=2, seed=0, added=None, **tokenizing
):
    """CLIP is laid out as a pipeline, and SigLIP has both towers. `added` is one more token."""
    tokenizer = _TOKENIZERS[family](**tokenizing)
    if added:
        tokenizer.add_tokens([added])
    model = _model(family, len(tokenizer), width, length, blocks)
    randomise(model, seed)
    model.save_pretrained(folder / "text_encoder" if family == "clip" else folder)
    tokenizer.save_pretrained(folder / "tokenizer" if family == "clip" else folder)
    if family == "clip":
        index = {
            "_class_name": "StableDiffusionPipeline",
            "text_encoder": ["transformers", "CLIPTextModel"],
            "tokenizer": ["transformers", "CLIPTokenizer"],
        }
        (folder / "model_index.json").write_text(json.dumps(index))
    return folder
