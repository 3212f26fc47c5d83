import pytest
import torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="The kernel needs CUDA.")


def naive_attention(q, k, v, ranges, scale):
    key = torch.arange(q.shape[1], device=q.device)
    seen = (key >= ranges[..., :1]) & (key < ranges[..., 1:])
    scores = torch.einsum("rqhd,rkhd->rhqk", q, k) * scale
    return torch.einsum("rhqk,rkhd->rqhd", scores.masked_fill(~seen, -torch.inf).softmax(-1), v)


@pytest.mark.parametrize(("width", "size"), [(77, 64), (77, 32), (128, 16)])
def test_output_and_gradients_on_cuda(width, size):
    from aewc.training.row_attention import attend

    torch.manual_seed(0)
    *inputs, upstream = torch.randn(4, 5, width, 12, size, device="cuda").bfloat16()
    ranges = torch.randint(width, (5, 1, width, 2), device="cuda").sort().values.int()
    ranges[..., 1] += 1

    def results(function, dtype):
        leaves = [tensor.to(dtype).clone().requires_grad_() for tensor in inputs]
        output = function(*leaves, ranges, size**-0.5)
        return output, *torch.autograd.grad(output, leaves, upstream.to(dtype))

    pairs = zip(
        results(attend, torch.bfloat16), results(naive_attention, torch.float64), strict=True
    )
    for found, expected in pairs:
        assert (found - expected).norm() / expected.norm() < 0.01
