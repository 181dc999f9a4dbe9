import pytest
import torch

from tasks.nn.muon import Muon


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="This PyTorch has no Muon.")
def test_a_convolution_moves_as_its_matrix_would_under_pytorchs_muon():
    torch.manual_seed(0)
    ours = torch.zeros(8, 4, 3, 3).to(memory_format=torch.channels_last).requires_grad_()
    theirs = torch.zeros(8, 36, requires_grad=True)
    optimisers = Muon([ours], 0.1), torch.optim.Muon([theirs], 0.1, weight_decay=0, momentum=0.9)
    for _ in range(4):
        ours.grad = torch.randn(ours.shape)
        theirs.grad = ours.grad.flatten(1).clone()
        for optimiser in optimisers:
            optimiser.step()
    # PyTorch's works in bfloat16.
    assert (ours.flatten(1) - theirs).norm() < 0.03 * theirs.norm()
