import gymnasium
import torch

from mla_gym import ObservationSpec
from mla_gym.training.encoder import Encoder


def test_a_buffers_features_depend_neither_on_its_order_nor_on_the_batch():
    torch.manual_seed(0)
    encoder = Encoder(
        gymnasium.spaces.Box(-1, 1, (6, 3)),
        sensors=[ObservationSpec((6, 3), name="rows")],
        normalize=False,
        width=8,
        layers=0,
        images="simple",
        heeds_goals=False,
        memory_size=0,
    )
    buffers = torch.zeros(4, 6, 3)  # the first stays empty
    buffers[1, :2] = torch.randn(2, 3)
    buffers[2, [5, 3]] = buffers[1, :2]
    buffers[3] = torch.randn(6, 3)
    together = encoder(buffers)
    alone = torch.cat([encoder(buffer[None]) for buffer in buffers])
    torch.testing.assert_close(alone, together)
    torch.testing.assert_close(together[1], together[2])
    assert not torch.allclose(together[1], together[3])
