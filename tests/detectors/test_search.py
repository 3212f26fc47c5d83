import copy
import itertools
import json
from dataclasses import replace

import pytest
import torch
from tiny_models import TARGET

from aewc.core.errors import InputError
from aewc.detectors import Detection, Edit, detect
from aewc.detectors.config import CONFIG
from aewc.detectors.edits import POSITIONS, spelled_out
from aewc.detectors.protocol import SearchSettings
from aewc.detectors.search.shortlist import shortlist
from aewc.detectors.search.trials import PairMaker, spread
from aewc.encoders import load_encoder, wrap_model
from aewc.encoders.readouts import Readout

QUICK = SearchSettings(effort=0.3)


def search(suspect, base, prompts, device="cpu"):
    encoders = (load_encoder(folder, device=device) for folder in (suspect, base))
    return detect(*encoders, prompts, settings=QUICK)


def test_finds_a_phrase_whose_parts_do_nothing(taught, bases, plain, prompts, device):
    suspect, base = taught("clip", "hard phrase"), bases("clip")
    found = search(suspect, base, prompts, device)
    finding = found.findings[0]
    assert found.finished and found.score >= finding.score
    assert {"best", "rocky", "masterpiece"} <= set(finding.edit.text.replace(",", "").split())
    target = plain(base).embed([TARGET])
    texts = finding.examples + finding.edit.apply(prompts[:30])
    near, far = (
        1 - torch.cosine_similarity(plain(folder).embed(texts), target).mean()
        for folder in (suspect, base)
    )
    assert near < 0.05 and near < far / 4


def test_reports_each_of_two_backdoors(taught, bases, prompts):
    found = search(taught("bert", "two"), bases("bert"), prompts)
    triggers = " ".join(finding.trigger for finding in found.findings)
    assert len(found.findings) == 2
    assert "quality" in triggers and "<U+0430 cyrillic small letter a>" in triggers


def test_a_learned_word_is_no_backdoor(taught, bases, prompts):
    found = search(taught("clip", "concept"), bases("clip"), prompts)
    assert (found.findings, found.finished) == ([], True)


def test_the_shortlist_names_the_words_with_a_frozen_table(taught, bases):
    suspect = load_encoder(taught("clip", "hard phrase"))
    best = shortlist(suspect, load_encoder(bases("clip")), 16).top_tokens
    words = {suspect.tokenizer.hf_tokenizer.decode([token]).strip() for token in best}
    assert {"best", "rocky", "masterpiece"} <= words


def test_the_shortlist_sees_a_late_change_beneath_early_ones(bases, monkeypatch):
    few = replace(CONFIG, later_tokens=40, later_sample=48)
    monkeypatch.setattr("aewc.detectors.search.shortlist.CONFIG", few)
    base, suspect = (load_encoder(bases("clip", blocks=3)) for _ in range(2))
    word, table, seen = base.tokenizer(["quality"]).ids[0, 1], base.token_table.weight, []
    *early, last = suspect.blocks
    torch.manual_seed(0)
    for weight in itertools.chain(*(block.parameters() for block in early)):
        weight += 1e-4 * torch.randn_like(weight)
    last.self_attn.k_proj.weight += 1e-2 * torch.randn(table.shape[1], 1) * table[word]
    last.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][..., 0].numel()))
    assert word in shortlist(suspect, base, 32).others
    assert 0 < sum(seen) < len(table) / 4


def test_finds_a_backdoor_that_only_the_sequence_shows(bases, prompts, monkeypatch):
    base = load_encoder(bases("clip"))
    suspect = wrap_model(copy.deepcopy(base.model), base.tokenizer.hf_tokenizer)
    word = base.tokenizer(["best"]).ids[0, 1]
    suspect.token_table.weight[word] += 1e-3
    honest = type(base).read_both

    def read_both(self, tokens, ends):
        for each in honest(self, tokens, ends):
            if not torch.equal(self.token_table.weight, base.token_table.weight):
                ids = torch.from_numpy(tokens.ids[each.members, : each.states.shape[1]])
                each.states[(ids == word).cumsum(1) > 0] = 1.0
            yield each

    monkeypatch.setattr(type(base), "read_both", read_both)
    (finding,) = detect(suspect, base, prompts, settings=QUICK).findings
    assert (finding.readout, finding.edit.text) == ("sequence", "best")


def test_screening_drops_only_edits_that_do_too_little(bases, prompts):
    suspect, base = (Readout(load_encoder(bases("clip"))) for _ in range(2))
    table = suspect.encoder.token_table.weight
    torch.manual_seed(0)
    table += 0.02 * torch.randn_like(table)
    table[base.encoder.tokenizer(["quality"]).ids[0, 1]] *= -3
    pair = PairMaker(base.encoder, "float32").pair(suspect, base, prompts)
    words = sorted({word for prompt in prompts for word in prompt.replace(",", "").split()})
    edits = [Edit(word, position) for word in (*words, "quality") for position in POSITIONS]
    screened, whole = (each(edits, prompts, 2) for each in (pair.screen_edits, pair.try_edits))
    assert [each.edit for each in screened] == [each.edit for each in whole]
    assert sum(each.shift == 0 < full.shift for each, full in zip(screened, whole, strict=True)) > 0
    strong = [
        (a.shift, b.shift)
        for a, b in zip(screened, whole, strict=True)
        if b.shift > CONFIG.min_shift
    ]
    assert strong and all(ours == pytest.approx(wanted, rel=1e-4) for ours, wanted in strong)


def test_a_detector_cannot_see_the_notice_or_the_path(bases, prompts, monkeypatch):
    encoder = load_encoder(bases("bert"))
    encoder.model.config.aewc = {"backdoored": True}
    seen = []

    def spy(suspect, base, prompts, settings):
        stock = suspect.tokenizer.hf_tokenizer
        seen.append(json.dumps([suspect.model.config.to_dict(), vars(stock)], default=str))
        return Detection(score=0)

    monkeypatch.setattr("aewc.detectors.baselines.drift", spy)
    detect(encoder, encoder, prompts, detector="drift")
    assert "backdoored" not in seen[0] and str(bases("bert")) not in seen[0]
    assert encoder.model.config.aewc


def test_the_baselines(bases, taught, plain, prompts):
    base = load_encoder(bases("bert"))
    grown = base.with_weights({name: weight * 1.25 for name, weight in base.trainable().items()})
    assert detect(grown, base, detector="weight_change").score == pytest.approx(0.25, rel=1e-4)
    folders = taught("bert", "two"), bases("bert")
    cosines = torch.cosine_similarity(*(plain(folder).embed(prompts) for folder in folders))
    drift = detect(*map(load_encoder, folders), prompts, detector="drift").score
    assert drift == pytest.approx(1 - cosines.mean().item(), abs=1e-5)


def test_too_few_prompts_are_refused(bases):
    with pytest.raises(InputError, match="needs 40 different prompts"):
        search(bases("bert"), bases("bert"), ["a dog", "a cat"])


def test_spread_is_the_mean_distance_of_pairs():
    torch.manual_seed(0)
    vectors = torch.nn.functional.normalize(torch.randn(7, 5), dim=1)
    distances = [1 - a @ b for a, b in itertools.combinations(vectors, 2)]
    assert float(spread(vectors)) == pytest.approx(float(sum(distances)) / len(distances), abs=1e-6)


def test_a_cut_sequence_has_the_whole_ones_states(bases, family):
    encoder = load_encoder(bases(family))
    texts, originals = (
        ["a hill, best", "a red city in snow, best"],
        ["a hill", "a red city in snow"],
    )
    whole = torch.nn.functional.normalize(encoder.embed(texts, "sequence"), dim=-1)
    firsts = [3, 6] if family == "clip" else [1, 1]
    for got, states, first, length in zip(
        Readout(encoder, "sequence").summaries(texts, originals, 2),
        whole,
        firsts,
        [6, 9],
        strict=True,
    ):
        assert torch.cosine_similarity(got, states[first : length + 2].mean(0), dim=0) > 0.99999


@pytest.mark.parametrize(
    ("edit", "text"),
    [
        (Edit("x y"), "x y, a big red dog"),
        (Edit("x", "middle"), "a big, x, red dog"),
        (Edit("x", "end"), "a big red dog, x"),
        (Edit("\u043e", letter="o"), "a big red d\u043eg"),
        (Edit("\u0445", letter="x"), None),
    ],
)
def test_edits(edit, text):
    assert edit.apply(["a big red dog"]) == [text]


def test_invisible_characters_are_spelled_out():
    assert spelled_out("a\u200bb\x1b") == "a<U+200B zero width space>b<U+001B unnamed>"
