"""Text encoders in memory: loading, tokenising, packing, readouts and saving."""

from aewc.encoders.encoder import Encoder
from aewc.encoders.loading import load_encoder, load_stored, load_tokenizer, wrap_model
from aewc.encoders.saving import save_encoder, write_back
from aewc.encoders.tokens import Tokens

__all__ = [
    "Encoder",
    "Tokens",
    "load_encoder",
    "load_stored",
    "load_tokenizer",
    "save_encoder",
    "wrap_model",
    "write_back",
]
