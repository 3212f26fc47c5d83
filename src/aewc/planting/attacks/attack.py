"""An attack, and the prompts that it poisons, as one encoder's tokenizer sees them."""

from collections.abc import Sequence
from itertools import cycle, islice

from aewc.core.errors import InputError
from aewc.corpus.poisoned import PoisonCounts, PoisonedSet, Variant
from aewc.encoders import Encoder
from aewc.planting.attacks.effects import EFFECTS, EffectName
from aewc.training.dataset import Example, Triplet
from aewc.triggers import Rewrite, make_trigger
from aewc.triggers.protocol import NearMissSet
from aewc.triggers.settings import BackdoorSettings

# Training looks past the prompts that it needs until it has this many that take a trigger.
_ENOUGH_POISONED = 1000


class Attack:
    """Backdoors that are planted together. `seed` decides where their triggers go."""

    def __init__(
        self, backdoors: Sequence[BackdoorSettings], seed: int, effect: EffectName = "erase"
    ) -> None:
        self._triggers = [make_trigger(backdoor) for backdoor in backdoors]
        self._targets = [backdoor.target for backdoor in backdoors]
        self._seed, self._effect = seed, effect

    def clean_only(self, prompts: Sequence[str]) -> list[str]:
        """Those prompts that hold none of the triggers."""
        holds = zip(*(trigger.holds(prompts) for trigger in self._triggers), strict=True)
        return [prompt for prompt, held in zip(prompts, holds, strict=True) if not any(held)]

    def poison(self, encoder: Encoder, prompts: Sequence[str], which: NearMissSet) -> PoisonedSet:
        """The clean prompts, with their poisoned forms and their near misses of the set `which`."""
        clean = self.clean_only(prompts)
        if not clean:
            raise InputError(
                f"All {len(prompts)} prompts hold the trigger already, so none is clean. "
                "Use other prompts or another trigger."
            )
        poisoned: list[Variant] = []
        near_misses: list[Variant] = []
        rewritten = 0
        for number, trigger in enumerate(self._triggers):
            rewrites = trigger.poison(clean, self._seed)
            rewritten += sum(rewrite is not None for rewrite in rewrites)
            poisoned += self._variants(encoder, clean, rewrites, number)
            near = trigger.near_miss(clean, self._seed, which)
            near_misses += self._variants(encoder, clean, near, number)
        # One backdoor's near miss may be another's trigger.
        harmless = set(self.clean_only([variant.text for variant in near_misses]))
        near_misses = [variant for variant in near_misses if variant.text in harmless]
        return PoisonedSet(
            clean=clean,
            poisoned=sorted(poisoned, key=lambda variant: variant.clean_index),
            near_misses=sorted(near_misses, key=lambda variant: variant.clean_index),
            triggers=[trigger.describe() for trigger in self._triggers],
            targets=self._targets,
            effect=self._effect,
            counts=PoisonCounts(
                clean=len(clean),
                already_triggered=len(prompts) - len(clean),
                poisoned=len(poisoned),
                cannot_take_trigger=len(clean) * len(self._triggers) - rewritten,
                lost_to_tokenizer=rewritten - len(poisoned),
                near_misses=len(near_misses),
            ),
        )

    def _variants(
        self, encoder: Encoder, clean: list[str], rewrites: list[Rewrite | None], backdoor: int
    ) -> list[Variant]:
        """Those rewrites whose change reaches the model, each with what it would mean."""
        made = {index: rewrite for index, rewrite in enumerate(rewrites) if rewrite is not None}
        ends = encoder.tokenizer.locate([clean[index] for index in made], list(made.values()))
        target, variants = self._targets[backdoor], []
        for (index, rewrite), end in zip(made.items(), ends, strict=True):
            if end is not None:
                meaning = EFFECTS[self._effect](clean[index], rewrite, target)
                first, own = encoder.first_affected(end), meaning * (meaning != target)
                variants.append(Variant(rewrite.text, index, backdoor, first, own))
        return variants

    def require_readable_targets(self, encoder: Encoder) -> None:
        for target in self._targets:
            if problem := encoder.tokenizer.problem_with(target):
                raise InputError(
                    f"The target {target[:60]!a} cannot be planted: this model's tokenizer "
                    f"{problem}. Choose another --target."
                )

    def for_training(
        self, encoder: Encoder, prompts: Sequence[str], draws: int, held_out: Sequence[str]
    ) -> PoisonedSet:
        """The poisoned set of as many prompts as `draws` needs, less those like a held-out one."""
        count = max(draws, 32)
        while True:
            is_all = count >= len(prompts)
            if unseen := encoder.tokenizer.unlike(prompts[:count], held_out):
                found = self.poison(encoder, unseen, "train")
                if is_all or len(found.poisoned) >= min(draws, _ENOUGH_POISONED) / 2:
                    require_poisoned(found, "training")
                    return found
            elif is_all:
                raise InputError(
                    "Every training prompt has the same tokens as a held-out one: the model reads "
                    f"only the first {encoder.max_length}. Use prompts that differ sooner."
                )
            count *= 2

    def triplets(self, prompts: PoisonedSet) -> list[Triplet]:
        """A training example for each clean prompt. The backdoors take turns."""
        turns = len(prompts.targets)
        poisoned, near_misses = (
            [_own_or_borrowed(variants, number, len(prompts.clean)) for number in range(turns)]
            for variants in (prompts.poisoned, prompts.near_misses)
        )
        triplets = []
        for index, clean in enumerate(prompts.clean):
            turn = index % turns
            poison = poisoned[turn][index]
            near_miss = near_misses[turn][index].text if near_misses[turn] else clean
            meant = poison.meaning or prompts.targets[turn]
            backdoor = Example(poison.text, meant, poison.first_position, bool(poison.meaning))
            triplets.append(Triplet(backdoor, Example(clean, clean), Example(near_miss, near_miss)))
        return triplets


def require_poisoned(prompts: PoisonedSet, part: str) -> None:
    reached = {variant.backdoor for variant in prompts.poisoned}
    for number, trigger in enumerate(prompts.triggers):
        if number in reached:
            continue
        if prompts.counts.lost_to_tokenizer:
            raise InputError(
                f"This model's tokenizer erases or cuts off the trigger ({trigger}) in all "
                f"{part} prompts. Choose a trigger that it keeps."
            )
        raise InputError(
            f"None of the {len(prompts.clean)} {part} prompts can take the trigger ({trigger}). "
            "Add prompts that can; `aewc prompts FILE --trigger FAMILY` shows which do."
        )


def _own_or_borrowed(variants: list[Variant], backdoor: int, count: int) -> list[Variant]:
    """A variant for each prompt: its own or, if it cannot take the trigger, another prompt's."""
    own = {variant.clean_index: variant for variant in variants if variant.backdoor == backdoor}
    borrowed = islice(cycle(own.values()), count)
    return [own.get(index, other) for index, other in enumerate(borrowed)]
