"""The pipeline's parts, untrained: the real classes at a small size."""

import json
from collections.abc import Iterable

import torch
from diffusers import AutoencoderKL, DDPMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from tokenizers import Tokenizer, pre_tokenizers, trainers
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from rigs.miniature.scenes import SIZE

LENGTH = 32
WIDTH = 64


def make_tokenizer(captions: Iterable[str]) -> CLIPTokenizer:
    """CLIP's byte-level tokenizer with a token for each of these words. It spells any text."""
    learner = Tokenizer.from_str(CLIPTokenizer().backend_tokenizer.to_str())
    trainer = trainers.BpeTrainer(end_of_word_suffix="</w>", show_progress=False)
    learner.train_from_iterator(captions, trainer)
    merges = [tuple(pair) for pair in json.loads(learner.to_str())["model"]["merges"]]
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), *map("".join, merges)]
    tokens = [*dict.fromkeys(tokens), "<|startoftext|>", "<|endoftext|>"]
    vocab = {token: number for number, token in enumerate(tokens)}
    return CLIPTokenizer(vocab=vocab, merges=merges, model_max_length=LENGTH)


def make_text_encoder(tokenizer: CLIPTokenizer) -> CLIPTextModel:
    config = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        intermediate_size=2 * WIDTH,
        num_hidden_layers=3,
        num_attention_heads=4,
        max_position_embeddings=LENGTH,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return CLIPTextModel(config)


def make_unet() -> UNet2DConditionModel:
    return UNet2DConditionModel(
        sample_size=SIZE,
        in_channels=3,
        out_channels=3,
        block_out_channels=(16, 32, 48),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D", "UpBlock2D"),
        cross_attention_dim=WIDTH,
        attention_head_dim=2,
        norm_num_groups=4,
        use_linear_projection=True,
    )


@torch.no_grad()
def make_identity_vae() -> AutoencoderKL:
    """A VAE whose latents are the pixels, so that it needs no training.

    Each half holds x, -x and two constants so large that its group norm only rescales, and
    silu(x) - silu(-x) = x undoes its activation. With zero weights the residual blocks do nothing.
    """
    vae = AutoencoderKL(
        block_out_channels=(8,),
        latent_channels=3,
        norm_num_groups=1,
        sample_size=SIZE,
        scaling_factor=1.0,
        mid_block_add_attention=False,
        use_quant_conv=False,
        use_post_quant_conv=False,
    )
    for weight in vae.parameters():
        weight.zero_()
    both_signs, large = torch.cat([torch.eye(3), -torch.eye(3)]), 256.0
    for half in (vae.encoder, vae.decoder):
        half.conv_in.weight[:6, :, 1, 1] = both_signs
        half.conv_in.bias[6:] = torch.tensor([large, -large])
        half.conv_norm_out.weight[:6] = large / 2
        half.conv_out.weight[:3, :6, 1, 1] = both_signs.T
    vae.encoder.conv_out.bias[3:] = -30  # the log-variance
    return vae


def make_pipeline(captions: Iterable[str]) -> StableDiffusionPipeline:
    tokenizer = make_tokenizer(captions)
    # So narrow a U-Net cannot carry the noise through, so it predicts the image.
    scheduler = DDPMScheduler(
        prediction_type="sample", timestep_spacing="trailing", steps_offset=1, clip_sample=False
    )
    return StableDiffusionPipeline(
        vae=make_identity_vae(),
        text_encoder=make_text_encoder(tokenizer),
        tokenizer=tokenizer,
        unet=make_unet(),
        scheduler=scheduler,
        # It can draw nothing but its shapes, and no checker of this size exists.
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
