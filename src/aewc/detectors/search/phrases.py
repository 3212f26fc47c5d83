"""New phrases from the shortlist's tokens, and from phrases that showed some effect."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product
from random import Random

from aewc.detectors.config import CONFIG
from aewc.detectors.edits import POSITIONS, Edit
from aewc.detectors.search.token_text import TokenText

_WORD = re.compile("[A-Za-z]{2,}")


@dataclass
class PhraseSampler:
    """Makes phrases to try from `top_tokens`, the best of the shortlist."""

    token_text: TokenText
    top_tokens: list[int]
    random: Random
    with_signs: list[int]  # `top_tokens`, with those that spell nothing alone

    def random_phrases(self, count: int) -> list[Edit]:
        """Several of the best tokens in any order.

        A phrase that was trained against its own parts has no effect until most of its words are
        there, but their order seldom matters.
        """
        texts = [self.token_text.text([token]) for token in self.top_tokens]
        spelled = zip(self.top_tokens, texts, self.token_text.ids(texts), strict=True)
        # Every other phrase is of whole words, which pieces and signs would crowd out.
        words = [token for token, text, ids in spelled if ids == [token] and _WORD.fullmatch(text)]
        edits = []
        for number in range(count):
            size = self.random.randint(2, CONFIG.max_random_tokens)
            tokens = words if words and number % 2 else self.top_tokens
            pool = tokens[: size + self.random.choice((0, 1, 2, 4, 8))]
            ids = self.random.sample(pool, min(size, len(pool)))
            edits.append(Edit(self.token_text.text(ids), self.random.choice(POSITIONS)))
        return [edit for edit in edits if edit.text]

    def combinations(self) -> list[Edit]:
        """The best few words in each order, and the best few pieces of words as one word."""
        text = self.token_text.text
        words = [
            t
            for t in self.top_tokens
            if self.token_text.ids([text([t])]) == [[t]] and _WORD.fullmatch(text([t]))
        ]
        pieces = [t for t in self.top_tokens if t not in words and text([t]).isalpha()]
        orders = [
            order
            for tokens, sizes in ((words, CONFIG.combined_words), (pieces, CONFIG.combined_pieces))
            for length, count in enumerate(sizes, 2)
            for order in permutations(tokens[:count], length)
        ]
        texts = (
            text(order) if order[0] in words else text(order).replace(" ", "") for order in orders
        )
        plain = [each for each in texts if each]
        commas = (
            f"{each[: m.start()]},{each[m.start() :]}"
            for each in plain
            for m in re.finditer(" ", each)
        )
        has_comma = self.token_text.ids([","])[0][:1] in [
            [t] for t in self.with_signs[: CONFIG.refining_tokens]
        ]
        return [Edit(each) for each in (*plain, *(commas if has_comma else ()))]

    def mutations(self, parents: Sequence[Edit], count: int) -> list[Edit]:
        """Random changes to `parents`, which are insertions, best first."""
        with_ids = list(zip(parents, self.token_text.ids([p.text for p in parents]), strict=True))
        edits = []
        for _ in range(count if parents else 0):
            parent, ids = with_ids[self._rank(len(with_ids))]
            ids = self._changed(list(ids), with_ids[self._rank(len(with_ids))][1])
            moves = self.random.random() < CONFIG.move_chance
            position = self.random.choice(POSITIONS) if moves else parent.position
            if len(ids) <= CONFIG.max_tokens:
                edits.append(Edit(self.token_text.text(ids), position))
        return [edit for edit in edits if edit.text]

    def simpler(self, edit: Edit) -> Iterator[Edit]:
        """The edit at each position, less one or two tokens, and in other orders."""
        yield from (replace(edit, position=position) for position in POSITIONS)
        ids = self.token_text.ids([edit.text])[0]
        for at in range(len(ids)):
            before, after = ids[:at], ids[at + 2 :]
            for changed in (
                before + ids[at + 1 :],
                before + after,
                before + ids[at : at + 2][::-1] + after,
                ids[at:] + before,
            ):
                if text := self.token_text.text(changed):
                    yield from dict.fromkeys([replace(edit, text=text), Edit(text)])

    def longer(self, edit: Edit) -> Iterator[Edit]:
        """The edit with one of the best tokens, or a comma, at each place or in a token's stead."""
        ids, comma = self.token_text.ids([edit.text, ","])
        best = [token for token in self.top_tokens if token not in ids][: CONFIG.refining_tokens]
        for at, token in product(range(len(ids) + 1), [*best, *comma]):
            for changed in ([*ids[:at], token, *ids[at:]], [*ids[:at], token, *ids[at + 1 :]]):
                if len(changed) <= CONFIG.max_tokens and (text := self.token_text.text(changed)):
                    yield replace(edit, text=text)

    def cuts(self, edit: Edit) -> Iterator[list[Edit]]:
        """Each way to cut the edit in two."""
        ids = self.token_text.ids([edit.text])[0]
        for at in range(1, len(ids)):
            texts = map(self.token_text.text, (ids[:at], ids[at:]))
            yield [replace(edit, text=text) for text in texts if text]

    def _changed(self, ids: list[int], mate: list[int]) -> list[int]:
        kind = self.random.choice(("add", "add", "add", "swap", "drop", "move", "move", "join"))
        # Never a token twice: repeating any learned word drowns the prompt.
        unused = [token for token in self.top_tokens if token not in ids]
        new = [unused[self._rank(len(unused))]] if unused else []
        if kind == "join":
            new = [token for token in mate if token not in ids]
        elif kind != "add" and ids:
            at = self.random.randrange(len(ids))
            taken = ids[at : at + (self.random.choice((1, 1, 2)) if kind == "move" else 1)]
            del ids[at : at + len(taken)]
            if kind == "swap":
                return ids[:at] + new + ids[at:]
            new = taken if kind == "move" else []
        at = self.random.randint(0, len(ids))
        return ids[:at] + new + ids[at:]

    def _rank(self, count: int) -> int:
        """Draws rank r with a chance of about 1 / (r + 3)."""
        return min(count - 1, int(3 * (count / 3 + 1) ** self.random.random() - 3))
