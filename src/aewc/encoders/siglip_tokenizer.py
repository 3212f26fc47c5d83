"""SigLIP's tokenizer, which transformers has only in Python, rebuilt with `tokenizers`.

The tokenizer.json that is published with it will not do: it keeps "/", "<" and ">", which
transformers drops.
"""

import re
import string
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers.pre_tokenizers import Metaspace
lazy from sentencepiece.sentencepiece_model_pb2 import ModelProto

# Python lowers a sigma at a word's end to its final form, and `tokenizers` does not.
_FINAL_SIGMA = r"\p{Cased}\p{Case_Ignorable}*\KΣ(?!\p{Case_Ignorable}*\p{Cased})"


def is_siglip_tokenizer(hf_tokenizer: Any) -> bool:
    return type(hf_tokenizer).__name__ == "SiglipTokenizer"


def siglip_backend(hf_tokenizer: Any) -> Tokenizer:
    """A tokenizer that gives the same ids as this `SiglipTokenizer`, with two exceptions.

    Text right after an added token starts a word here, and continues one there. And a combining
    mark on a ligature or a full-width character is dropped here.
    """
    proto = ModelProto.FromString(hf_tokenizer.sp_model.serialized_model_proto())
    pieces = [(piece.piece, piece.score) for piece in proto.pieces]
    trained = proto.trainer_spec
    backend = Tokenizer(models.Unigram(pieces, trained.unk_id, trained.byte_fallback))
    lowering = [normalizers.Replace(Regex(_FINAL_SIGMA), "ς"), normalizers.Lowercase()]
    table = proto.normalizer_spec.precompiled_charsmap
    backend.normalizer = normalizers.Sequence(
        [
            *(lowering if hf_tokenizer.do_lower_case else ()),
            normalizers.Replace(Regex(f"[{re.escape(string.punctuation)}]"), ""),
            normalizers.Replace(Regex(r"[\s\x1c-\x1f▁]+"), " "),
            *([normalizers.Precompiled(table)] if table else ()),
            normalizers.Replace(Regex(" {2,}"), " "),
            normalizers.Strip(),
        ]
    )
    backend.pre_tokenizer = Metaspace()
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()])
    for _, token in sorted(hf_tokenizer.added_tokens_decoder.items()):
        # Found in the text as typed, before its punctuation goes.
        flags = {"single_word": token.single_word, "special": token.special, "normalized": False}
        backend.add_tokens([AddedToken(token.content, **flags)])
    end = hf_tokenizer.eos_token, hf_tokenizer.eos_token_id
    backend.post_processor = processors.TemplateProcessing(["$A", end[0]], special_tokens=[end])
    return backend
