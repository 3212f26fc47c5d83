"""Token ids to text and back. The search tries only text, since only text can be typed."""

import re
from collections.abc import Sequence
from functools import cache, cached_property

from aewc.detectors.config import CONFIG
from aewc.encoders import Encoder

_FRAMES = ("{}", "{}q", "q{}", "{}z", "x{}", "q{}q")


class TokenText:
    """Converts between an encoder's token ids and text that can be typed."""

    def __init__(self, encoder: Encoder) -> None:
        self._hf_tokenizer = encoder.tokenizer.hf_tokenizer
        self._tokenize = encoder.tokenizer
        self.of_edit, self.is_word = cache(self._of_edit), cache(self._is_word)
        self._opening = int(self._tokenize([""]).lengths[0]) - 1  # T5 has no opening token
        self._inner_mark = getattr(self._tokenize.backend.model, "continuing_subword_prefix", "")

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Without the opening and closing tokens."""
        tokens = self._tokenize(texts)
        rows = zip(tokens.ids, tokens.lengths, strict=True)
        return [ids[self._opening : length - 1].tolist() for ids, length in rows]

    def _is_word(self, text: str) -> bool:
        """Whether the vocabulary has this as one token: a word, or a token that was added."""
        return (
            (len(text) > 1 or text in "ai")
            and text[-1].isascii()
            and text not in self._endings
            and len(self.ids([text])[0]) == 1
        )

    def _of_edit(self, text: str, is_inside_word: bool) -> list[int]:
        return (self.inner_ids if is_inside_word else self.ids)([text])[0]

    @cached_property
    def whole_words(self) -> list[str]:
        """The vocabulary's ordinary words: its most frequent ones, which it lists first."""
        texts = [self.text([token]) for token in range(len(self._hf_tokenizer))]
        words = [word for word in dict.fromkeys(texts) if re.fullmatch("[a-z]{3,}", word)]
        whole = zip(words, self.ids(words), strict=True)
        return [word for word, ids in whole if len(ids) == 1 and word not in self._endings][
            : CONFIG.vocabulary_words
        ]

    @cached_property
    def _endings(self) -> set[str]:
        """BPE tokens that are only the ends of words, as "yle" is of "style".

        Such a token is hardly more frequent than its word, so that follows soon after it.
        """
        vocabulary = self._hf_tokenizer.get_vocab()
        ends = {
            token.removesuffix("</w>"): n
            for token, n in vocabulary.items()
            if token.endswith("</w>")
        }
        return {
            word[start:]
            for word, number in ends.items()
            for start in range(1, len(word) - 1)
            if 0 < number - ends.get(word[start:], number) <= CONFIG.ending_gap
        }

    def inner_ids(self, chars: Sequence[str]) -> list[list[int]]:
        """The tokens that a character brings into the middle of a word."""
        framed = self.ids([f"x{char}x" for char in chars])
        return [ids[1:-1] if len(ids) > 2 else ids for ids in framed]

    def word_with(self, token: int) -> str:
        """The token's text, with a letter added if it is a piece that cannot stand alone."""
        text = self.text([token])
        words = [frame.format(text) for frame in _FRAMES] if text else []
        return next(
            (w for w, ids in zip(words, self.ids(words), strict=True) if token in ids), text
        )

    def text(self, ids: Sequence[int]) -> str:
        """Empty where the tokens spell nothing, as half of a character's bytes do."""
        text = self._tokenize.backend.decode(list(ids), skip_special_tokens=False)
        text = text.replace("</w>", " ").removeprefix(self._inner_mark or "")
        return "" if "\ufffd" in text else " ".join(text.split()).replace(" ,", ",").strip(" ,")
