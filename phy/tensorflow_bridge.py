"""Links and their helpers on TensorFlow's tensors. Nothing else imports TensorFlow."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import torch
from torch import Tensor

from semlink.phy.link import LEAST_GAIN, Reception

Shape = Sequence[int | None]


def pair(reals: tf.Tensor) -> tf.Tensor:
    reals = tf.cast(reals, tf.float32)
    return tf.complex(reals[..., 0::2], reals[..., 1::2])


def unpair(symbols: tf.Tensor) -> tf.Tensor:
    both = tf.stack([tf.math.real(symbols), tf.math.imag(symbols)], -1)
    width = 2 * (symbols.shape[-1] or tf.shape(symbols)[-1])
    return tf.reshape(both, tf.concat([tf.shape(symbols)[:-1], [width]], 0))


def unit_power(symbols: tf.Tensor) -> tf.Tensor:
    return _scaled(symbols, tf.math.rsqrt(tf.reduce_mean(_power(symbols), -1, keepdims=True)))


def equalise(reception: Reception) -> tuple[tf.Tensor, tf.Tensor]:
    gain = _power(reception.channel)
    erased = (gain < LEAST_GAIN) | ~reception.delivered[:, None]
    gain = tf.where(erased, 1.0, gain)
    symbols = _scaled(reception.symbols * tf.math.conj(reception.channel), 1 / gain)
    variance = tf.where(erased, float("inf"), reception.noise_variance / gain)
    return tf.where(erased, tf.zeros_like(symbols), symbols), variance


def flat(rows: tf.Tensor) -> tf.Tensor:
    return tf.reshape(rows, [-1, rows.shape[1:].num_elements()])


def like(values: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reshape(values, [-1, *other.shape[1:]]), other.dtype)


def from_torch(value: Tensor) -> tf.Tensor:
    return tf.convert_to_tensor(value.numpy(force=True))


def transmit(
    send: Callable[[Tensor, Tensor], Reception], symbols: tf.Tensor, snr_db: Any
) -> Reception:
    """`send` is a link's `transmit`. In a `tf.function`, the airtime is a tensor too."""

    def fields(symbols: Tensor, snr_db: Tensor) -> list[Tensor]:
        values = vars(send(symbols, snr_db)).values()
        return [
            x if isinstance(x, Tensor) else torch.tensor(x, dtype=torch.float64) for x in values
        ]

    each, rows = symbols.shape, symbols.shape[:1]
    others = [
        (tf.complex64, each),
        (None, each),
        (tf.bool, rows),
        (tf.float64, ()),
        *[(tf.float32, rows)] * 2,
    ]
    heard, channel, variance, delivered, airtime_s, *powers = through(
        fields, symbols, snr_db, others
    )
    airtime_s = float(airtime_s) if tf.executing_eagerly() else airtime_s
    return Reception(heard, channel, variance, delivered, airtime_s, *powers)


def through(
    channel: Callable[[Tensor, Tensor], Sequence[Tensor]],
    symbols: tf.Tensor,
    level: Any,
    others: Sequence[tuple[tf.DType | None, Shape]],
) -> list[tf.Tensor]:
    """Run a PyTorch channel, eagerly or at each call of a `tf.function`, and keep its gradient.

    Its first result must be a gain times each symbol, plus noise. `others` has the type and shape
    of the rest, where None is the type of the symbols' real parts.
    """

    def run(symbols: Any, level: Any) -> list[Any]:
        with torch.enable_grad():
            sent = torch.tensor(symbols, requires_grad=symbols.dtype.kind == "c")
            heard, *rest = channel(sent, torch.tensor(level))
            (slope,) = torch.autograd.grad(heard, sent, torch.ones_like(heard))
        return [value.numpy(force=True) for value in (slope.conj(), heard, *rest)]

    inputs = [tf.stop_gradient(symbols), tf.stop_gradient(tf.cast(level, tf.float32))]
    if tf.executing_eagerly():  # so that errors keep their types
        results = list(map(tf.convert_to_tensor, run(*(value.numpy() for value in inputs))))
    else:
        given, shapes = zip(*[(symbols.dtype, symbols.shape)] * 2, *others, strict=True)
        types = [kind or symbols.dtype.real_dtype for kind in given]
        results = list(map(tf.ensure_shape, tf.numpy_function(run, inputs, types), shapes))
    gain, heard, *rest = results
    return [heard + gain * (symbols - inputs[0]), *rest]


def _power(symbols: tf.Tensor) -> tf.Tensor:
    return tf.math.real(symbols) ** 2 + tf.math.imag(symbols) ** 2


def _scaled(symbols: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    return symbols * tf.complex(factors, tf.zeros_like(factors))
