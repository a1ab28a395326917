"""A PyTorch scheme, trained through the link. Run it with `semlink run own.toml`."""

import torch
from torch import nn

from semlink.phy import equalise, pair, unit_power, unpair
from semlink.testbed import load_split, open_link

torch.manual_seed(0)
encoder = nn.Sequential(nn.Flatten(), nn.Linear(784, 2 * 128))
decoder = nn.Sequential(nn.Linear(2 * 128, 128), nn.Tanh(), nn.Linear(128, 10))


class Mine:
    def encode(self, images, k):
        return unit_power(pair(encoder(images / 255 - 0.3)))

    def decode(self, reception):
        return decoder(unpair(equalise(reception)[0]))


data, link = load_split("fashion-mnist-sample", "test"), open_link(channel="rayleigh")
images, labels = torch.tensor(data.images[1000:]), torch.tensor(data.labels[1000:])  # not the run's
optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=2e-3)
for rows in torch.randint(1000, (300, 64)):
    logits = Mine().decode(link.transmit(Mine().encode(images[rows], 128), snr_db=5))
    optimiser.zero_grad()
    nn.functional.cross_entropy(logits, labels[rows]).backward()
    optimiser.step()
