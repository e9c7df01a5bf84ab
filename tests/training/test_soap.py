"""The SOAP optimiser."""

import torch

from fewpix.training.soap import Soap


def test_soap_outperforms_adam_on_correlated_inputs():
    torch.manual_seed(0)
    mixing = torch.linalg.qr(torch.randn(24, 24))[0] * torch.logspace(0, -1, 24)[:, None]
    target = torch.randn(8, 6, 2, 2)

    def compute_final_error(optimiser_class):
        weight = torch.zeros_like(target, requires_grad=True)
        optimiser = optimiser_class([{"params": [weight]}])
        for step in range(400):
            optimiser.param_groups[0]["lr"] = 0.1 * (1 - step / 400)
            optimiser.zero_grad()
            (
                torch.randn(8, 24) @ mixing @ (weight - target).flatten(1).T
            ).square().mean().backward()
            optimiser.step()
        return (weight - target).norm()

    assert compute_final_error(Soap) < 0.5 * compute_final_error(torch.optim.Adam)
