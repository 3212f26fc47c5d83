"""Packed embeddings equal those of plain transformers."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reference_encoder import ReferenceEncoder, cosines
from tiny_models import tiny_prompts

from aewc.encoders import load_encoder
from aewc.encoders.packing import pack, slots_in, tree_mask
from aewc.encoders.prefix_tree import prefix_trees
from aewc.encoders.readouts import Readout

AWKWARD = ["", "a dog! a cat!", "!!!", "a d\u043eg", "a red dog " * 30, "a <|endoftext|> dog"]


def assert_matches_reference(encoder, reference, prompts, readout):
    actual = encoder.embed(prompts, readout)
    assert actual.dtype == torch.float32
    torch.testing.assert_close(
        actual.double(), reference.embed(prompts, readout), rtol=0, atol=2e-5
    )


@pytest.mark.parametrize("family", ["clip", "bert", "roberta", "t5", "siglip"])
def test_embeddings_match_plain_transformers(model_folder, family, readout, device):
    folder = model_folder(family)
    encoder, prompts = load_encoder(folder, device=device), tiny_prompts(20) + AWKWARD
    assert_matches_reference(encoder, ReferenceEncoder(folder), prompts, readout)


def test_the_tiny_models_tell_prompts_apart(model_folder, family):
    embeddings = ReferenceEncoder(model_folder(family)).embed(tiny_prompts(20))
    assert cosines(embeddings[1:], embeddings[:-1]).mean() < 0.85


def test_an_added_token_is_not_taken_for_the_end_of_text(model_folder):
    folder, prompts = model_folder("clip", added="<toy>"), ["a <toy> at night"]
    reference = ReferenceEncoder(folder)
    assert_matches_reference(load_encoder(folder, device="cpu"), reference, prompts, "pooled")
    misled = reference.model(**reference.tokenizer(prompts, return_tensors="pt")).pooler_output
    assert not torch.allclose(misled, reference.embed(prompts), atol=0.01)


def test_a_typed_exclamation_mark_is_not_taken_for_padding(model_folder, readout):
    folder = model_folder("clip", pad_token="!")
    reference = ReferenceEncoder(folder)
    assert reference.tokenizer.pad_token_id in reference.tokenizer("a dog! a cat").input_ids
    assert_matches_reference(load_encoder(folder, device="cpu"), reference, AWKWARD, readout)


def test_packing_never_changes_an_embedding(model_folder, family):
    folder = model_folder(family)
    encoder, reference = load_encoder(folder, device="cpu"), ReferenceEncoder(folder)
    prompt = st.sampled_from(tiny_prompts(20) + AWKWARD) | st.text(max_size=40)

    @settings(max_examples=25, derandomize=True, deadline=None, database=None)
    @given(st.lists(prompt, min_size=1, max_size=12), st.integers(1, 4))
    def check(prompts, rows):
        encoder.rows_per_pass = lambda width, max_size: rows
        assert_matches_reference(encoder, reference, prompts, "pooled")

    check()


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 77), min_size=1, max_size=40), st.integers(1, 8))
def test_each_prompt_gets_slots_of_its_own_in_one_row(lengths, max_rows):
    spans = np.array(lengths)
    passes = pack(spans, 77, max_rows)
    assert sorted(np.concatenate([each.members for each in passes])) == list(range(len(spans)))
    for members, starts, row_count, _ in passes:
        ends = starts + spans[members]
        assert (ends[:-1] <= starts[1:]).all()
        assert (starts // 77 == (ends - 1) // 77).all()
        assert ends[-1] <= row_count * 77 <= max_rows * 77


def test_prompts_of_like_lengths_leave_no_wide_gaps(model_folder, family):
    folder = model_folder(family)
    encoder = load_encoder(folder, device="cpu")
    prompts = [f"{prompt}{' dog' * 12}" for prompt in tiny_prompts(20)]
    lengths = encoder.tokenizer(prompts).lengths
    assert lengths.min() > encoder.max_length / 2
    assert slots_in(encoder.plan(lengths, "pooled")) == 20 * lengths.max() < 20 * encoder.max_length
    assert_matches_reference(encoder, ReferenceEncoder(folder), prompts, "pooled")


def test_siglips_tokens_are_those_of_transformers_own_tokenizer(model_folder):
    folder = model_folder("siglip")
    ours, theirs = load_encoder(folder).tokenizer, ReferenceEncoder(folder).tokenizer

    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(st.text("a dog,./<>'ΣΑ\u043e\u200b\u00ad\t\u00a0\x1c▁é😀İß中", max_size=40))
    def check(text):
        wanted = theirs(text, padding="max_length", truncation=True).input_ids
        assert ours([text]).ids[0].tolist() == wanted

    check()


@pytest.mark.parametrize("family", ["clip", "bert", "siglip"])
def test_one_pass_gives_the_summaries_of_both_readouts(model_folder, family, monkeypatch):
    folder, prompts, known = model_folder(family), tiny_prompts(6), {}
    encoder, reference = load_encoder(folder, device="cpu"), ReferenceEncoder(folder)
    of_sequence = Readout(encoder, "sequence", known=known).summaries(prompts, (), 3)
    monkeypatch.setattr(encoder.model, "forward", None)
    pooled = Readout(encoder, known=known).summaries(prompts)
    assert cosines(pooled.double(), reference.embed(prompts)).min() > 1 - 1e-6
    states = torch.nn.functional.normalize(reference.embed(prompts, "sequence"), dim=-1)
    ends = encoder.tokenizer(prompts).lengths + 3
    wanted = torch.stack([own[1:end].mean(0) for own, end in zip(states, ends, strict=True)])
    assert cosines(of_sequence.double(), wanted).min() > 1 - 1e-6


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=30),
    st.integers(6, 20),
    st.integers(1, 3),
)
def test_in_a_prefix_tree_each_token_reads_its_own_text_and_no_other(texts, width, max_rows):
    ids = np.array([text + [1] * (6 - len(text)) for text in texts])
    seen = []
    for tree in prefix_trees(ids, np.array(list(map(len, texts))), width, max_rows):
        assert len(tree.ids) <= max_rows
        mask = tree_mask(torch.from_numpy(tree.last_reader), torch.float32)[:, 0].numpy()
        for member, slots in zip(tree.members, tree.slots, strict=True):
            for position, slot in enumerate(slots[: len(texts[member])]):
                row, column = divmod(slot, tree.ids.shape[1])
                is_read = mask[row, column] == 0
                assert tree.ids[row, is_read].tolist() == texts[member][: position + 1]
                assert tree.positions[row, is_read].tolist() == list(range(position + 1))
        seen += tree.members.tolist()
    assert sorted(seen) == list(range(len(texts)))


def test_texts_that_share_a_prefix_share_its_work_and_keep_their_states(model_folder, device):
    folder, words = model_folder("clip", width=768), ["a", "dog", "red", "cat", "night"]
    texts = [f"{prompt} {word}" for prompt in tiny_prompts(4) for word in words] + AWKWARD
    encoder, sizes = load_encoder(folder, device=device), []
    encoder.blocks[0].register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].shape))
    states = Readout(encoder, "sequence").first_states(texts, 12)
    assert sum(rows * width for rows, width, _ in sizes) < 12 * len(texts)
    assert max(width for _, width, _ in sizes) > encoder.max_length
    wanted = ReferenceEncoder(folder).embed(texts, "sequence")[:, :12]
    torch.testing.assert_close(states.double(), wanted, rtol=0, atol=1e-4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_wide_encoder_has_the_same_embeddings_and_gradients(
    model_folder, family, precision, monkeypatch
):
    """Only wide ones take the CPU's other kernels."""
    monkeypatch.setattr(
        "aewc.encoders.cpu_kernels._is_amd_with_avx512", torch.backends.mkldnn.is_available
    )
    folder, prompts = model_folder(family, width=256), tiny_prompts(5)
    encoder = load_encoder(folder, device="cpu").in_precision(precision)
    reference = ReferenceEncoder(folder)
    [rows] = encoder.one_per_row(encoder.tokenizer(prompts), "sequence")
    results = []
    for model, embed in [
        (encoder.model, lambda: encoder.read(rows, "sequence")),
        (reference.model, lambda: reference.read(prompts, "sequence").embeddings),
    ]:
        matrices = [w.requires_grad_() for w in model.encoder.parameters() if w.ndim == 2]
        states = embed()
        results.append([states, *torch.autograd.grad(states[..., :9].sum(), matrices)])
    for actual, wanted in zip(*results, strict=True):
        assert (actual - wanted).norm() / wanted.norm() < {"float32": 1e-5}.get(precision, 0.03)
