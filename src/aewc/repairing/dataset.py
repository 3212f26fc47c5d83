"""What a repair trains on: triggered prompts to set right, and all else to keep as it is."""

from collections.abc import Sequence
from itertools import cycle
from random import Random

import numpy as np
import torch
from torch import Tensor

from aewc.core.defaults import ReadoutName
from aewc.core.errors import InputError
from aewc.corpus import builtin_pairs
from aewc.detectors import Edit
from aewc.encoders import Encoder
from aewc.encoders.readouts import aligned
from aewc.repairing.carriers import CarrierPrompts
from aewc.repairing.known_triggers import TargetDirection, leaning, untriggered
from aewc.repairing.token_rows import learned_words
from aewc.training.dataset import DistillationDataset

_PASSIVES_TRIED = 48


class RepairDataset:
    """Builds a repair's training set, for a base B and a suspect S.

    A triggered prompt's target is B(triggered) + S(prompt) − B(prompt): the base's own reaction to
    those words, on top of the suspect's honest fine-tuning.
    """

    def __init__(
        self,
        suspect: Encoder,
        base: Encoder,
        targets: Sequence[TargetDirection],
        carriers: CarrierPrompts,
    ) -> None:
        self._suspect, self._base, self._targets = suspect, base, targets
        self._readout: ReadoutName = targets[0].known.readout
        self._carriers, prompts = carriers, carriers.training
        own, bases = (encoder.embed(prompts, self._readout) for encoder in (suspect, base))
        clean = untriggered(own, bases, self._targets)
        if not clean.any():
            raise InputError(
                "Every ordinary prompt leans towards the backdoor's target, so there is no honest "
                "behaviour to keep. Use the base in place of this model."
            )
        self._prompts = [
            prompt for prompt, is_clean in zip(prompts, clean, strict=True) if is_clean
        ]
        self._own, self._tuning = own[clean], (own - bases)[clean]

    def dataset(self, keep: Sequence[str], seed: int) -> DistillationDataset:
        chance = Random(seed)
        parts = self._triggered(chance), (self._prompts, self._own), self._kept(keep, chance)
        texts = [text for part, _ in parts for text in part]
        sizes = [len(part) for part, _ in parts]
        starts, item = np.cumsum([0, *sizes[:-1]]), np.arange(max(sizes))
        return DistillationDataset(
            readout=self._readout,
            triplets=starts + item[:, None] % sizes,
            tokens=self._suspect.tokenizer(texts),
            first_position=np.ones(len(texts), dtype=np.int64),
            target_row=np.arange(len(texts)),
            target=torch.cat([wanted for _, wanted in parts]).to(self._suspect.device),
        )

    def _triggered(self, chance: Random) -> tuple[list[str], Tensor]:
        """Each prompt with one form of one trigger; the triggers take turns."""
        groups = [target.known.rewriters for target in self._targets]
        if self._passive_leans():
            groups.append([lambda prompts: list(map(self._carriers.passives.get, prompts))])
        forms = [[rewrite(self._prompts) for rewrite in group] for group in groups]
        texts = {}
        for index in range(len(self._prompts)):
            turn = index % len(forms)
            for group in (*forms[turn:], *forms[:turn]):
                if possible := [text for form in group if (text := form[index])]:
                    texts[index] = chance.choice(possible)
                    break
        return list(texts.values()), self._honest(list(texts.values()), list(texts))

    def _honest(self, texts: list[str], prompts: list[int]) -> Tensor:
        """B(text) + S(prompt) − B(prompt), for texts made from the prompts of these indices."""
        tuning = self._tuning[prompts]
        if self._readout == "sequence" and texts:
            tokenize = self._suspect.tokenizer
            sources = tokenize([self._prompts[index] for index in prompts])
            tuning = aligned(tuning, sources, tokenize(texts))
        return self._base.embed(texts, self._readout) + tuning

    def _passive_leans(self) -> bool:
        """Whether whole passive sentences lean towards a target. A search finds only clauses."""
        passives = list(builtin_pairs().values())[:_PASSIVES_TRIED]
        own, bases = (each.embed(passives, self._readout) for each in (self._suspect, self._base))
        return bool(leaning(own, bases, self._targets).double().mean() > 0.25)

    def _kept(self, keep: Sequence[str], chance: Random) -> tuple[list[str], Tensor]:
        """Prompts with words that they lack, so that the Fisher and the loss cover those too."""
        ordinary = self._carriers.words
        kinds = [
            kind for kind in (keep, learned_words(self._suspect, self._base), ordinary) if kind
        ]
        texts = []
        for prompt, kind in zip(self._prompts, cycle(kinds)):
            words = " ".join(chance.choices(kind, k=4 if kind is ordinary else 1))
            edit = Edit(words, chance.choice(("start", "middle", "end")))
            texts.append(edit.applied(prompt) or prompt)
        own = self._suspect.embed(texts, self._readout)
        # A learned word may be a part of the trigger that the search did not find.
        suspicious = leaning(own, self._own, self._targets).nonzero().flatten().tolist()
        own[suspicious] = self._honest([texts[index] for index in suspicious], suspicious)
        return texts, own
