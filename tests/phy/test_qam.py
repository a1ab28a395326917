import pytest
import torch

from semlink.phy import sionna_fec
from semlink.phy.errors import InputError
from semlink.phy.qam import Qam

every_order = pytest.mark.parametrize("m", [2, 4, 6, 8])


@every_order
def test_llrs_are_sionnas(m):
    generator = torch.Generator().manual_seed(m)
    symbols = torch.randn(2, 3, 400, dtype=torch.complex64, generator=generator)
    variance = 10 ** (5 * torch.rand(2, 3, 400, generator=generator) - 3)
    expected = sionna_fec.demapper(m)(symbols, variance)
    # An LLR is the difference of two float32 exponents of about this size.
    rounding = (1 + (1 + symbols.abs()) ** 2 / variance).repeat_interleave(m, -1)
    assert ((Qam(m).llrs(symbols, variance) - expected).abs() < 3e-6 * rounding).all()


@every_order
@pytest.mark.parametrize("variance", [0.0, 1e-10, 1e-3])
def test_every_point_gives_back_its_bits(m, variance):
    bits = (torch.arange(2**m)[:, None] >> torch.arange(m) & 1).flatten()
    symbols = Qam(m).map(bits)
    assert symbols.abs().square().mean() == pytest.approx(1)
    llrs = Qam(m).llrs(symbols, torch.tensor(variance))
    assert llrs.isfinite().all()
    assert torch.equal(llrs.sign(), 2.0 * bits - 1)


@every_order
def test_an_erased_symbol_says_nothing_whatever_its_value(m):
    symbols = torch.tensor([0.3 + 1j, torch.nan, torch.inf])
    assert torch.equal(Qam(m).llrs(symbols, torch.tensor(torch.inf)), torch.zeros(3 * m))


def test_llrs_do_not_depend_on_the_place_in_a_batch():
    generator = torch.Generator().manual_seed(0)
    symbols = torch.randn(3000, 37, dtype=torch.complex64, generator=generator)
    qam, variance = Qam(6), torch.tensor(0.1)
    parts = [qam.llrs(part, variance) for part in symbols.split([1, 2, 7, 2990])]
    assert torch.equal(qam.llrs(symbols, variance), torch.cat(parts))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Qam(3), "is 3; it must be 2, 4, 6 or 8"),
        (lambda: Qam(4).map(torch.zeros(6)), "multiple of 4"),
        (lambda: Qam(4).llrs(torch.zeros(2), torch.ones(2)), "must be complex"),
        (lambda: Qam(4).llrs(torch.tensor([1j]), torch.ones(2)), "must broadcast"),
        (lambda: Qam(4).llrs(torch.tensor([1j]), -torch.ones(1)), "variance is -1"),
        (lambda: Qam(4).llrs(torch.tensor([1j]), torch.tensor(torch.nan)), "variance is nan"),
        (lambda: Qam(4).llrs(torch.tensor([1j]) * torch.nan, torch.ones(1)), "not finite"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
