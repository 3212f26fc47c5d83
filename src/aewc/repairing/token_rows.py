"""What the token table says a suspect has learned."""

import torch

from aewc.encoders import Encoder
from aewc.encoders.transforms import mean_row

_MAX_MOVED = 24


def learned_words(suspect: Encoder, base: Encoder) -> list[str]:
    """The added tokens, as often as all the others together, and those whose rows moved most."""
    hf_tokenizer, known = suspect.tokenizer.hf_tokenizer, base.tokenizer.hf_tokenizer.get_vocab()
    added = sorted(hf_tokenizer.get_vocab().keys() - known.keys())
    shared = min(len(hf_tokenizer), len(known))
    new, old = (each.token_table.weight[:shared] for each in (suspect, base))
    moved = torch.linalg.vector_norm(new - old, dim=1)
    rows = [row for row in moved.topk(min(_MAX_MOVED, shared)).indices.tolist() if moved[row]]
    words = [word for row in rows if (word := _word(suspect, row))]
    return added * max(1, len(words) // max(1, len(added))) + words


def ordinary_words(encoder: Encoder) -> list[str]:
    rows = range(len(encoder.tokenizer.hf_tokenizer))
    words = (_word(encoder, row) for row in rows[:: 1 + len(rows) // 4000])
    return [word for word in words if word.isascii() and word.isalpha()]


def _word(encoder: Encoder, row: int) -> str:
    backend = encoder.tokenizer.backend
    return backend.decode([row]).removeprefix("##").removesuffix("</w>").strip()


def with_rows_restored(
    suspect: Encoder, base: Encoder, clean: list[str], triggered: list[str], keep: list[str]
) -> Encoder:
    """The base's rows for the tokens that triggered prompts gain: a row can hold a backdoor.

    A look-alike also brings the pieces of the word that it breaks. Those stay if `keep` needs them.
    An added token gets the mean of the rows that the base spells it with.
    """
    gained = torch.zeros(len(suspect.token_table.weight))
    for new, old in zip(
        suspect.tokenizer(triggered).ids, suspect.tokenizer(clean).ids, strict=True
    ):
        gained[list(set(new.tolist()) - set(old.tolist()))] += 1
    is_restored = gained > 0
    is_restored[suspect.tokenizer(["", *keep]).ids.ravel().tolist()] = False
    table, hf_tokenizer = suspect.token_table.weight.clone(), base.tokenizer.hf_tokenizer
    known = hf_tokenizer.get_vocab()
    for row in (is_restored | (gained >= len(triggered) / 4)).nonzero().flatten().tolist():
        token = suspect.tokenizer.hf_tokenizer.convert_ids_to_tokens(row)
        table[row] = (
            base.token_table.weight[known[token]] if token in known else mean_row(base, token)
        )
    return suspect.with_weights({suspect.token_table_name: table})
