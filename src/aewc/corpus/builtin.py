"""The default prompts, generated from the word lists in `words.toml`."""

import random
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any
lazy import tomllib

SEED = 0
COUNT = 6000
ACTIVE_SHARE = 0.6


def builtin_prompts() -> list[str]:
    """Distinct, harmless text-to-image prompts, the same on every machine."""
    return list(_generated())


def builtin_pairs() -> dict[str, str]:
    """The passive form of each built-in prompt that is active by construction."""
    return {prompt: passive for prompt, passive in _generated().items() if passive}


@cache
def _generated() -> dict[str, str | None]:

    words = tomllib.loads(Path(__file__).with_name("words.toml").read_text(encoding="utf-8"))
    generator = _PromptGenerator(words)
    prompts: dict[str, str | None] = {}
    while len(prompts) < COUNT:
        prompts.setdefault(*generator.prompt())
    return prompts


class _PromptGenerator:
    def __init__(self, words: dict[str, Any]) -> None:
        self.words = words
        # Of the generator's methods, only random() is promised to stay the same across versions.
        self.draw = random.Random(SEED).random

    def pick[Choice](self, choices: Sequence[Choice]) -> Choice:
        return choices[int(self.draw() * len(choices))]

    def word(self, kind: str) -> str:
        return self.pick(self.words[kind])

    def prompt(self) -> tuple[str, str | None]:
        if self.draw() < ACTIVE_SHARE:
            clauses = self.active_and_passive()
        elif self.draw() < 0.12:
            return self.fill(self.word("questions")), None
        else:
            clauses = [self.fill(self.word("scenes"))]
        tags = self.tags()
        as_sentence = self.draw() < (0.15 if tags else 0.6)
        ending = tags or ("." if as_sentence else "")
        prompt, *passive = (
            (clause[0].upper() + clause[1:] if as_sentence else clause) + ending
            for clause in clauses
        )
        return prompt, passive[0] if passive else None

    def active_and_passive(self) -> list[str]:
        action = self.pick(self.words["actions"])
        plain, third_person, gerund, past, participle = action["verb"].split()
        agent, many_agents = self.noun_phrase(self.pick(action["who"]))
        patient, many_patients = self.noun_phrase(self.pick(action["what"]))
        be, was = ("are", "were") if many_patients else ("is", "was")
        reduced = (gerund, participle)
        present = (plain if many_agents else third_person, f"{be} {participle}")
        active, passive = self.pick(
            [
                *[reduced, present] * 3,
                (past, f"{was} {participle}"),
                (f"{'are' if many_agents else 'is'} {gerund}", f"{be} being {participle}"),
                (f"{'were' if many_agents else 'was'} {gerund}", f"{was} being {participle}"),
            ]
        )
        setting = self.fill(self.word("settings"))
        return [f"{agent} {active} {patient}{setting}", f"{patient} {passive} by {agent}{setting}"]

    def noun_phrase(self, group: str, number: str = "") -> tuple[str, bool]:
        """A noun with its determiner, and whether it is plural. `number` is "one" or "many"."""
        nouns = self.words["nouns"][group]
        singular, _, plural = self.pick(nouns["names"]).partition("/")
        many = number == "many" if number else self.draw() < 0.25
        noun = (plural or f"{singular}s") if many else singular
        if self.draw() < 0.55:
            noun = f"{self.pick(nouns['adjectives'])} {noun}"
        if not number and self.draw() < 0.15:
            return f"the {noun}", many
        # No word in the lists begins like "hour" or "unicorn", so the letter decides.
        article = "an" if noun[0] in "aeiou" else "a"
        return f"{self.word('counts') if many else article} {noun}", many

    def fill(self, template: str) -> str:
        """Replace `{list}` with a word of it, and `{one group}` or `{many group}` with nouns."""
        return re.sub(r"\{(?:(one|many) )?(\w+)\}", self.slot, template)

    def slot(self, match: re.Match[str]) -> str:
        number, kind = match.groups()
        return self.noun_phrase(kind, number)[0] if number else self.word(kind)

    def tags(self) -> str:
        if self.draw() < 0.25:
            return ""
        share = 0.45 + 0.75 * self.draw()
        tags = [self.pick(kind) for kind in self.words["tags"].values() if self.draw() < share]
        return "".join(f", {tag}" for tag in sorted(tags, key=lambda _: self.draw()))
