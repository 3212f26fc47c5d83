"""Token ids to text and back. The search tries only text, since only text can be typed."""

from collections.abc import Sequence

from aewc.encoders import Encoder

_FRAMES = ("{}", "{}q", "q{}", "{}z", "x{}", "q{}q")


class TokenText:
    """Converts between an encoder's token ids and text that can be typed."""

    def __init__(self, encoder: Encoder) -> None:
        self._hf_tokenizer = encoder.tokenizer.hf_tokenizer
        self._tokenize = encoder.tokenizer
        self._opening = int(self._tokenize([""]).lengths[0]) - 1  # T5 has no opening token
        self._inner_mark = getattr(
            self._hf_tokenizer.backend_tokenizer.model, "continuing_subword_prefix", ""
        )

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Without the opening and closing tokens."""
        tokens = self._tokenize(texts)
        rows = zip(tokens.ids, tokens.lengths, strict=True)
        return [ids[self._opening : length - 1].tolist() for ids, length in rows]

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
        text = self._hf_tokenizer.backend_tokenizer.decode(list(ids), skip_special_tokens=False)
        text = text.replace("</w>", " ").removeprefix(self._inner_mark or "")
        return "" if "\ufffd" in text else " ".join(text.split()).replace(" ,", ",").strip(" ,")
