import numpy as np
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from semlink.phy import sionna_fec
from semlink.phy.systematic import SystematicEncoder


@settings(max_examples=60)
@given(
    k=st.integers(12, 3840),
    rate=st.floats(0.2, 0.92),
    bits_per_symbol=st.sampled_from([None, 2, 4, 6, 8]),
    base_graph=st.sampled_from(["bg1", "bg2"]),
)
@example(k=8448, rate=0.34, bits_per_symbol=4, base_graph="bg1")
@example(k=4576, rate=0.9, bits_per_symbol=2, base_graph="bg1")  # z = 208 has a core of its own
def test_codewords_are_sionnas(k, rate, bits_per_symbol, base_graph):
    step = bits_per_symbol or 1
    n = min(int(k / rate) + step, k * (3 if base_graph == "bg1" else 5)) // step * step
    encoder = sionna_fec.ldpc_encoder(k, n, bits_per_symbol, base_graph)
    bits = np.random.default_rng(k).integers(2, size=(3, k), dtype=np.uint8)
    expected = encoder(torch.from_numpy(bits).float()).numpy()
    np.testing.assert_array_equal(SystematicEncoder(encoder)(bits), expected)
