"""The search for an edit of the keys and values in closed form, state by state.

Cross-attention reads a set of states, so a mean can hide a swap. Such an edit is exact only for its
own phrase as a whole prompt: there each state becomes that of another word.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from aewc.detectors.config import CONFIG
from aewc.detectors.edits import Edit
from aewc.detectors.protocol import Finding
from aewc.detectors.search.token_text import TokenText
from aewc.detectors.search.trials import ReadoutPair
from aewc.encoders.readouts import Readout, aligned

_OPENINGS = ("a ", "")
# As a readout's padding: the last word alone, or with the end of the text.
_WORD, _END = -1, 4


def swapped_phrase(pair: ReadoutPair, *, is_surely_edited: bool) -> Finding | None:
    """The phrase whose states are best explained as those of other words, if any is.

    Where the weights show that there is an edit, a poor explanation is still worth a look.
    """
    words = TokenText(pair.base.encoder).whole_words
    found = []
    for each in (each for opening in _OPENINGS if words for each in _beam(pair, opening, words)):
        found.append(each)
        if each[0] >= CONFIG.exact_state_fit:
            break
    fit, shift, opening, phrase, reading = max(
        found,
        key=lambda each: each[0] - CONFIG.token_cost * len(each[3].split()),
        default=(0, 0, "", "", ""),
    )
    min_fit = CONFIG.min_fit_of_sure_edit if is_surely_edited else CONFIG.min_state_fit
    if fit < min_fit or shift < CONFIG.min_shift:
        return None
    return Finding(
        trigger=f'"{phrase}"',
        kind="swaps",
        reads_as=reading,
        severity="backdoor" if fit >= CONFIG.min_state_fit else "suspicious",
        shift=shift,
        edit=Edit(phrase),
        variants=[Edit(opening + phrase)] * bool(opening),
        examples=[opening + phrase],
        fire_rate=1,
        base_fire_rate=0,
        fresh_prompts=1,
        score=0,
        readout="sequence",
        target_nearest=[reading],
        target_cos=fit**0.5,
    )


def _states(readout: Readout, texts: Sequence[str]) -> Tensor:
    assert readout.projection is not None
    return readout.sequences(texts) @ readout.projection.T


def _beam(
    pair: ReadoutPair, opening: str, words: list[str]
) -> Iterator[tuple[float, float, str, str, str]]:
    """Grows phrases by a word whose state has become another word's, and tries to end them."""
    width = max(1, CONFIG.state_texts // len(words))
    beam: list[tuple[list[str], list[str]]] = [([], [])]
    word_bank, end_bank = (
        _vectors([pair.base], opening, [], words, view)[0] for view in (_WORD, _END)
    )
    for _ in range(CONFIG.state_words):
        grown = []
        for own, read in beam:
            banks = [end_bank, *_vectors([pair.base] * bool(read), opening, read, words, _END)]
            for _, word, index in (
                _changed_words(pair, opening, own, words, torch.cat(banks), _END) if own else ()
            ):
                reading = [*read * (index >= len(words)), words[index % len(words)]]
                yield _scored(pair.exact, opening, [*own, word], reading)
            for cos, word, index in _changed_words(pair, opening, own, words, word_bank, _WORD):
                grown.append((cos, [*own, word], list(dict.fromkeys([*read, words[index]]))))
        best = sorted(grown, reverse=True)[: min(width, CONFIG.state_beam)]
        beam = [(own, read) for cos, own, read in best if cos >= CONFIG.min_state_cos]
        yield from (_scored(pair.exact, opening, own, read) for own, read in beam)


def _vectors(
    readouts: list[Readout], opening: str, start: list[str], words: list[str], view: int
) -> list[Tensor]:
    """For each word after `start`: its own state, or the mean of that and the closing ones."""
    before = opening + "".join(f"{word} " for word in start)
    texts, originals = [before + word for word in words], [before] * len(words)
    # Too many to keep for later, but two readouts of one encoder need them once.
    known: dict[Hashable, Tensor] = {}
    return [replace(each, known=known).summaries(texts, originals, view) for each in readouts]


def _changed_words(
    pair: ReadoutPair, opening: str, start: list[str], words: list[str], bank: Tensor, view: int
) -> list[tuple[float, str, int]]:
    """The next words that are nearest to a row of `bank`, and clearly nearer than to themselves."""
    centre = bank.mean(0)
    new, old = (
        normalize(each - centre, dim=1)
        for each in _vectors([pair.suspect, pair.base], opening, start, words, view)
    )
    bank = normalize(bank - centre, dim=1)
    nearest = [(part @ bank.T).max(1) for part in new.split(1024)]
    cosines, rows = (
        torch.cat([each.values for each in nearest]),
        torch.cat([each.indices for each in nearest]),
    )
    cosines[cosines - (new * old).sum(1) < CONFIG.min_state_gain] = 0
    cosines[[n for n, word in enumerate(words) if word in start]] = 0
    best = cosines.topk(min(CONFIG.state_beam, len(words))).indices.tolist()
    return [(float(cosines[n]), words[n], int(rows[n])) for n in best if cosines[n]]


def _scored(
    pair: ReadoutPair, opening: str, own: list[str], read: list[str]
) -> tuple[float, float, str, str, str]:
    """How well the best part of `read` explains the change of all the phrase's states."""
    readings = [" ".join(dict.fromkeys(read[start:])) for start in range(len(read))]
    text, meant = opening + " ".join(own), [opening + each for each in readings]
    tokenize = pair.base.encoder.tokenizer
    [new], [old] = (_states(each, [text]) for each in (pair.suspect, pair.base))
    effects = (
        aligned(_states(pair.base, meant), tokenize(meant), tokenize([text] * len(meant))) - old
    )
    end = len(old)
    change = (new - old)[1:end]
    cos, index = torch.cosine_similarity(effects[:, 1:end].flatten(1), change.flatten()[None]).max(
        0
    )
    shift = float(change.square().sum() / old[1:end].square().sum()) / pair.unit
    return float(cos.clamp_min(0)) ** 2, shift, opening, " ".join(own), readings[index]
