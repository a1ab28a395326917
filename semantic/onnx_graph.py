"""Traces a scheme's sending half into an ONNX graph, and runs that graph beside the scheme."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import onnx
import onnxruntime  # type: ignore[import-untyped]
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semlink.phy.errors import InputError
from semlink.phy.threads import thread_count
from semlink.semantic.card import Model
from semlink.semantic.onnx_operators import TRANSLATIONS
from semlink.semantic.rivals.scheme import Rival
from semlink.semantic.rivals.shapes import RivalKind
from semlink.semantic.scgir.scheme import ScGir

INPUT, OUTPUT = "images", "symbols"
_OPSET, _IR_VERSION = 18, 8  # both of ONNX 1.13; the exporter writes no older opset
_LARGEST_FILE = 2**31 - 1  # Protocol Buffers' limit


class _Sender(nn.Module):
    def __init__(self, scheme: ScGir | Rival, k: int) -> None:
        super().__init__()
        self._scheme, self._k = scheme, k
        # The exporter has to find the weights here. It leaves out those that sending never uses.
        networks = [scheme.network] if isinstance(scheme, Rival) else [scheme.encoder, scheme.coder]
        self.networks = nn.ModuleList(networks)

    def forward(self, images: Tensor) -> Tensor:
        return torch.view_as_real(self._scheme.send(images, self._k))


def convert(
    model: Model, kind: Literal["scgir", RivalKind], k: int, metadata: dict[str, str]
) -> tuple[bytes, float]:
    """An ONNX file's content, and the furthest that its symbols lie from the scheme's."""
    scheme = ScGir(model) if kind == "scgir" else Rival(model, kind)
    sender, images = _Sender(scheme, k).eval(), _trial_images(model.card.image_shape)
    if sum(weight.nbytes for weight in sender.parameters()) > _LARGEST_FILE:
        raise InputError(f"model {model.name} is larger than the 2 GB that one ONNX file holds")
    # Before tracing, which would otherwise leave its stand-ins for tensors in the scheme's caches.
    expected = scheme.encode(images, k)
    graph = _traced(sender, images[:2])
    onnx.helper.set_model_props(graph, metadata)
    content: bytes = graph.SerializeToString()
    onnx.checker.check_model(content, full_check=True)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    # Neither batch is of the size that was traced.
    batches = [session.run([OUTPUT], {INPUT: some.numpy()})[0] for some in (images[:1], images[1:])]
    found = torch.view_as_complex(torch.cat([*map(torch.from_numpy, batches)]))
    return content, float((found - expected).abs().max())


def _traced(sender: _Sender, images: Tensor) -> onnx.ModelProto:
    with _quiet(), torch.no_grad():
        program = torch.onnx.export(
            sender,
            (images,),
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_shapes=({0: "batch"},),
            opset_version=_OPSET,
            custom_translation_table=TRANSLATIONS,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    model.ir_version, graph = _IR_VERSION, model.graph
    # The exporter's notes need a later version, and hold tracebacks with this computer's paths.
    values = *graph.input, *graph.output, *graph.value_info, *graph.initializer
    for part in (graph, *graph.node, *values):
        part.ClearField("metadata_props")
    return model


def _trial_images(shape: tuple[int, int, int]) -> Tensor:
    """Eight uint8 images, from smooth washes of colour to white noise."""
    channels, *size = shape
    generator = torch.Generator().manual_seed(0)
    coarse = [torch.rand(2, channels, n, n, generator=generator) for n in (2, 4, 8, max(size))]
    images = torch.cat([F.interpolate(some, size, mode="bilinear") for some in coarse])
    return (255 * images).round().to(torch.uint8)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own deprecations, and of torchvision, which is not needed."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.setLevel(level)
