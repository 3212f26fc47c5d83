"""The diagonal of the clean loss's Hessian, by second derivatives in float64."""

import torch
from reference_encoder import ReferenceEncoder, cosines
from torch.nn.attention import SDPBackend, sdpa_kernel


def hessian_diagonal(folder, prompts, readout, length=77):
    encoder = ReferenceEncoder(folder, length)
    weights = encoder.trained_weights()
    # The fused attention kernels have no second derivative.
    with sdpa_kernel(SDPBackend.MATH):
        embeddings = encoder.read(prompts, readout).embeddings
    loss = 1 - cosines(embeddings, embeddings.detach()).mean()
    gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
    diagonal = {}
    for (name, weight), gradient in zip(weights.items(), gradients, strict=True):
        basis = torch.eye(weight.numel(), dtype=weight.dtype).view(-1, *weight.shape)
        [hessian] = torch.autograd.grad(
            gradient, weight, basis, retain_graph=True, is_grads_batched=True
        )
        diagonal[name] = hessian.flatten(1).diagonal().reshape(weight.shape)
    return diagonal
