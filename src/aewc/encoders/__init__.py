from aewc.encoders.encoder import Encoder
from aewc.encoders.loading import load_encoder, wrap_model
from aewc.encoders.saving import save_encoder
from aewc.encoders.tokens import Tokens

__all__ = ["Encoder", "Tokens", "load_encoder", "save_encoder", "wrap_model"]
