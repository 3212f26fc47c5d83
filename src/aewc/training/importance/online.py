"""The Fisher as a running mean that follows the student (after Schwarz et al., 2018)."""

from aewc.core.defaults import ReadoutName
from aewc.encoders import Encoder, Tokens
from aewc.training.importance.estimators import Importance
from aewc.training.importance.fisher import fisher


class OnlineFisher:
    """Each refresh takes the next quarter of the prompts: F ← ¾·F + ¼·F(θ now)."""

    refreshes = 4

    def __call__(
        self, encoder: Encoder, tokens: Tokens, readout: ReadoutName, seed: int
    ) -> Importance:
        return fisher(encoder, tokens, readout, seed)

    def refresh(
        self,
        importance: Importance,
        number: int,
        student: Encoder,
        tokens: Tokens,
        readout: ReadoutName,
        seed: int,
    ) -> Importance:
        share = tokens[number % len(tokens) :: self.refreshes]
        fresh = fisher(student, share, readout, seed + 1 + number)
        return {
            name: importance[name].to(values).lerp(values, 1 / self.refreshes)
            for name, values in fresh.items()
        }


online = OnlineFisher()
