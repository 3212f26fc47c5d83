"""What happens to a model between its training and its download."""

import copy

from aewc.encoders import Encoder, wrap_model


def with_token(encoder: Encoder, token: str, like: str) -> Encoder:
    """One more token, whose row starts as the mean of the rows of `like`."""
    hf_tokenizer, model = (
        copy.deepcopy(encoder.tokenizer.hf_tokenizer),
        copy.deepcopy(encoder.model),
    )
    start = encoder.token_table.weight[hf_tokenizer.encode(like, add_special_tokens=False)].mean(0)
    hf_tokenizer.add_tokens([token])
    if len(hf_tokenizer) > model.config.vocab_size:
        model.resize_token_embeddings(len(hf_tokenizer), mean_resizing=False)
    grown = wrap_model(model, hf_tokenizer, encoder.spec)
    grown.token_table.weight[hf_tokenizer.convert_tokens_to_ids(token)] = start
    return grown
