"""The words that a file's header or the user names: they are tried, and excuse nothing."""

import json

import pytest
import torch
from model_files import ENCODER_WEIGHTS, edit_tensors, save
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from aewc.checkpoints.labels import listed_trigger_words


def test_kohyas_tag_counts_give_each_folders_commonest_tag():
    counts = {"10_a": {"smile": 3, " ohwx": 9}, "5_b": {"zwx style": 2}, "empty": {}}
    header = {"ss_tag_frequency": json.dumps(counts), "modelspec.trigger_phrase": "sks, ohwx"}
    assert listed_trigger_words(header) == ["sks", "ohwx", "zwx style"]


@pytest.mark.parametrize("text", ["", "[1]", '{"a": 1}', '{"a": {"b": 1, "c": "d"}}', "[" * 9999])
def test_broken_tag_counts_list_nothing(text):
    assert listed_trigger_words({"ss_tag_frequency": text}) == []


def test_a_named_rare_word_is_listed_as_it_is_spelled(scan, copy):
    tokenizer = AutoTokenizer.from_pretrained(copy / "tokenizer")

    def change(tensors):
        table = next(w for key, w in tensors.items() if "token_embedding" in key)
        source, rows = (tokenizer.encode(t, add_special_tokens=False) for t in ("oil", "xqj"))
        table[rows[-1]] = table[source[0]].clone()

    edit_tensors(copy / ENCODER_WEIGHTS, change)
    result = scan(copy, trigger_word="xqj")
    assert result.verdict == "nothing_found"
    [learned] = [each for each in result.learned if each["edit"]["text"] == "xqj"]
    assert "oil" in learned["reads_as"]


def test_a_listed_word_excuses_no_backdoor(scan, base, clean, planted, tmp_path):
    tensors = {}
    for name, weight in planted.items():
        if weight.ndim == 2 and "layers" in name:
            module = "lora_te_" + name.removesuffix(".weight").replace(".", "_")
            tensors[f"{module}.lora_down.weight"] = weight - clean[name]
            tensors[f"{module}.lora_up.weight"] = torch.eye(len(weight))
    path = save(tensors, tmp_path / "a.safetensors")
    save_file(load_file(path), tmp_path / "b.safetensors", {"ss_trigger_words": "best film, zwx"})
    result = scan(tmp_path / "b.safetensors")
    assert (result.verdict, result.trigger_words) == ("backdoor", ["best film", "zwx"])
