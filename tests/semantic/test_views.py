import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from semlink.semantic.training.recipe import TABLE_II, View
from semlink.semantic.training.views import random_view


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def noise(*shape):
    return torch.rand(shape, generator=seeded(1))


def changed(before, after):
    return ((before - after).abs().flatten(1).amax(1) > 1e-4).float().mean()


def test_the_default_view_changes_nothing():
    images = noise(4, 3, 9, 12)
    assert torch.allclose(random_view(images, View(), seeded()), images, atol=1e-6)


@pytest.mark.parametrize(
    ("key", "result"),
    [
        ("flip", lambda x: x.flip(3)),
        ("solarise", lambda x: torch.where(x < 0.5, x, 1 - x)),
        ("grey", lambda x: (0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]).expand_as(x)),
    ],
)
def test_each_change_does_what_it_says_as_often_as_it_says(key, result):
    images = noise(2000, 3, 4, 4)
    assert torch.allclose(
        random_view(images, View(**{key: 1}), seeded()), result(images), atol=1e-5
    )
    share = changed(images, random_view(images, View(**{key: 0.2}), seeded()))
    assert share == pytest.approx(0.2, abs=4 * (0.16 / 2000) ** 0.5)


def test_crops_have_a_uniform_area_and_stay_inside_the_image():
    ramp = (torch.arange(64) + 0.5) / 64
    image = torch.stack([ramp.expand(64, 64), ramp[:, None].expand(64, 64), torch.zeros(64, 64)])
    views = random_view(image.expand(1000, -1, -1, -1), View(min_area=0.08), seeded())
    across, down = views[:, 0, 0], views[:, 1, :, 0]
    widths, heights = ((line[:, 48] - line[:, 16]) * 2 for line in (across, down))
    quartiles = (widths * heights).quantile(torch.tensor([0, 0.25, 0.5, 0.75, 1]))
    assert quartiles.tolist() == pytest.approx([0.08, 0.31, 0.54, 0.77, 1], abs=0.04)
    assert (widths / heights).log().abs().max() <= 0.29
    assert (across[:, 3:-3].diff() > 0).all()


def test_resizing_is_bicubic():
    from PIL import Image

    image = F.avg_pool2d(noise(1, 1, 40, 40), 9, 1)
    small = random_view(image, View(size=0.75), seeded())[0, 0]
    affine = 4 / 3, 0, 0, 0, 4 / 3, 0
    pillow = Image.fromarray(image[0, 0].numpy()).transform((24, 24), Image.AFFINE, affine, 3)
    assert torch.allclose(small.flatten(), torch.tensor(pillow.get_flattened_data()), atol=0.01)


def test_blur_spreads_a_point_by_at_most_one_pixel():
    point = torch.zeros(500, 1, 15, 15)
    point[:, :, 7, 7] = 1
    profiles = random_view(point, View(blur=1), seeded()).sum(2)[:, 0]
    sigma = (profiles * (torch.arange(15) - 7) ** 2).sum(1).sqrt()
    assert torch.allclose(profiles.sum(1), torch.tensor(1.0), atol=1e-3)
    assert 0.98 < sigma.max() < 1.001


def test_jitter_keeps_to_its_limits():
    colour = torch.tensor([0.5, 0.4, 0.3]).view(1, 3, 1, 1).expand(1000, 3, 2, 2)
    off = {"jitter": 1, "brightness": 0, "contrast": 0, "saturation": 0, "hue": 0}
    gains = random_view(colour, View(**off | {"brightness": 0.4}), seeded()) / colour
    assert [gains.min(), gains.max()] == pytest.approx([0.6, 1.4], abs=0.01)
    turned = random_view(colour, View(**off | {"hue": 0.1, "saturation": 0.2}), seeded())
    luma = torch.tensor([0.299, 0.587, 0.114])
    assert changed(colour, turned) > 0.99
    assert torch.allclose(turned[..., 0, 0] @ luma, colour[..., 0, 0] @ luma, atol=1e-5)


@settings(max_examples=30)
@given(st.sampled_from([1, 3]), st.integers(1, 20), st.integers(1, 20), st.sampled_from(TABLE_II))
def test_table_two_gives_seeded_pictures_of_any_size(channels, height, width, view):
    images = noise(8, channels, height, width)
    first = random_view(images, view, seeded())
    assert first.shape == images.shape
    assert 0 <= first.min() <= first.max() <= 1
    assert torch.equal(first, random_view(images, view, seeded()))
    assert not torch.equal(first, random_view(images, view, seeded(2)))
