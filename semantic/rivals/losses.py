"""What each rival minimises. All but the distortion is our reading of SemCC's paper."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semlink.semantic.backbones import LATENT
from semlink.semantic.rivals.autoencoder import Autoencoder
from semlink.semantic.training.recipe import ContrastiveRecipe, SemCcRecipe

_FLOOR = 1e-4  # 40 dB, beyond which an image stops pulling on the weights
_POOLED = 4
_FOLLOWING = 0.01


def distortion(rebuilt: Tensor, pictures: Tensor) -> Tensor:
    """The logarithm of each image's mean squared error: `[images]`.

    In a batch of many rates and SNRs, the plain error would train for the worst of them alone.
    """
    return ((rebuilt - pictures).square().mean((1, 2, 3)) + _FLOOR).log()


def info_nce(rebuilt: Tensor, originals: Tensor, temperature: float) -> Tensor:
    """How badly each rebuilt picture's features pick out their own original's: `[images]`."""
    with torch.autocast(rebuilt.device.type, enabled=False):
        similarity = F.normalize(rebuilt.float()) @ F.normalize(originals.float()).T
        return -(similarity / temperature).log_softmax(1).diagonal()


class SemanticLoss(nn.Module):
    """Pulls a picture's features towards its original's and away from the other images'."""

    def __init__(self, recipe: ContrastiveRecipe, features: int) -> None:
        super().__init__()
        self.recipe = recipe
        self.projection = nn.Sequential(nn.Linear(features, 256), nn.ReLU(), nn.Linear(256, 128))

    def contrast(self, rebuilt: Tensor, originals: Tensor) -> Tensor:
        rebuilt, originals = self.projection(torch.cat([rebuilt, originals])).chunk(2)
        return info_nce(rebuilt, originals, self.recipe.temperature)


class JudgedLoss(SemanticLoss):
    """SemCC's: the features are those of the frozen task model."""

    def __init__(self, recipe: SemCcRecipe, judge: nn.Sequential) -> None:
        super().__init__(recipe, LATENT)
        self._second_stage = recipe.second_stage
        self._judge = tuple(judge)  # not a child, so it is neither stored nor put in training mode

    def forward(self, rebuilt: Tensor, pictures: Tensor, labels: Tensor, done: float) -> Tensor:
        backbone, head = self._judge
        features = backbone(rebuilt)
        if done < 1 - self._second_stage:
            return self.contrast(features, backbone(pictures))
        # The optimiser expects a gradient for every weight.
        idle: Tensor = 0 * self.projection(features.detach()).float().mean()
        logits = head(features).float()
        return idle + F.cross_entropy(logits, labels, reduction="none", label_smoothing=0.1)


class ReencodedLoss(SemanticLoss):
    """SemRE's: the features are those of a slowly following copy of the sender's encoder."""

    def __init__(self, recipe: ContrastiveRecipe, network: Autoencoder) -> None:
        super().__init__(recipe, network.planes * _POOLED**2)
        self._network = (network,)
        self.follower = copy.deepcopy(network.encoder).requires_grad_(False)

    def forward(self, rebuilt: Tensor, pictures: Tensor, labels: Tensor, done: float) -> Tensor:
        (network,) = self._network
        with torch.no_grad():
            leader = list(network.encoder.parameters())
            torch._foreach_lerp_(list(self.follower.parameters()), leader, _FOLLOWING)  # type: ignore[arg-type]
        rate = network.rate_features(pictures.new_full((len(pictures),), network.symbols))

        def features(some: Tensor) -> Tensor:
            planes = self.follower(network.centred(some), rate).float()
            pooled = F.adaptive_avg_pool2d(planes, _POOLED).flatten(1)
            return F.layer_norm(pooled, pooled.shape[1:])

        return self.contrast(features(rebuilt), features(pictures))
