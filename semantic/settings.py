"""The `[[scheme]]` tables of an experiment. Nothing heavy is imported here."""

import re
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    StringConstraints,
    field_serializer,
    model_validator,
)

from semlink.phy.settings import Count, Settings
from semlink.semantic.rivals.shapes import RivalKind

BITS_PER_SYMBOL = {"4qam": 2, "16qam": 4, "64qam": 6, "256qam": 8}
PAPER_PAIRS = ("4qam 1/2", "4qam 2/3", "4qam 3/4", "16qam 1/2", "16qam 2/3")
DEFAULT_PAIRS = (
    "4qam 1/8",
    "4qam 1/5",
    "4qam 1/3",
    *PAPER_PAIRS,
    "64qam 2/3",
    "64qam 5/6",
    "256qam 5/6",
)
LDPC_ITERATIONS = 20
_LOWEST_RATE, _HIGHEST_RATE = Fraction(1, 20), Fraction(37, 40)
_PLAIN = dict, list, str, int, float, type(None)
_DOTTED = r"[\w-]+(\.(?!py:)\w+)*"


def fraction(value: Any) -> Fraction:
    """Read a number, or text such as "2/3"."""
    try:
        if isinstance(value, bool) or "e" in str(value).lower():
            raise ValueError
        return Fraction(str(value).replace(" ", ""))
    except (ValueError, ZeroDivisionError):
        raise ValueError('must be a decimal number or a fraction such as "2/3"') from None


def _code_rate(value: Any) -> str:
    rate = fraction(value)
    if not _LOWEST_RATE <= rate <= _HIGHEST_RATE:
        raise ValueError(f"the code rate must be from {_LOWEST_RATE} to {float(_HIGHEST_RATE)}")
    return str(rate)


def _modulation(value: str) -> str:
    name = value.lower().replace("-", "").replace("qpsk", "4qam")
    if name not in BITS_PER_SYMBOL:
        raise ValueError(f"the modulation must be one of {', '.join(BITS_PER_SYMBOL)}")
    return name


def _pair(value: str) -> str:
    modulation, _, rate = value.strip().partition(" ")
    if not rate:
        raise ValueError('must be a modulation and a code rate, such as "16qam 2/3"')
    return f"{_modulation(modulation)} {_code_rate(rate)}"


class Pair(NamedTuple):
    """A modulation and a code rate."""

    modulation: str
    code_rate: Fraction

    def __str__(self) -> str:
        return f"{self.modulation} {self.code_rate}"


Name = Annotated[str, StringConstraints(min_length=1, max_length=60)]


class _SchemeSettings(Settings):
    model: str
    """A bundled model's name, or a model's folder."""
    name: Name | None = None
    """Follows the kind in results, to tell two schemes apart."""


class ScGirSettings(_SchemeSettings):
    kind: Literal["scgir"]
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of the encoder. bfloat16 is quicker where the processor has it."""


class RivalSettings(_SchemeSettings):
    kind: RivalKind
    judge: str | None = None
    """The model whose classifier judges the pictures, in place of the one that `model` has."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of its networks and the judge. bfloat16 is quicker where the processor has it."""


class LabelSettings(_SchemeSettings):
    kind: Literal["label"]


class CapacitySettings(_SchemeSettings):
    kind: Literal["bpg-capacity"]


class BpgSettings(_SchemeSettings):
    """One modulation and code rate, or the best of several pairs at each point."""

    kind: Literal["bpg"]
    modulation: Annotated[str, AfterValidator(_modulation)] | None = None
    code_rate: Annotated[str, BeforeValidator(_code_rate)] | None = None
    pairs: (
        Annotated[
            tuple[Annotated[str, AfterValidator(_pair)], ...], Field(min_length=1, max_length=64)
        ]
        | None
    ) = None
    send_header: StrictBool = False
    """Send whole files, though the receiver could know their headers from the image size."""
    decoder: Literal["layered", "sionna"] = "layered"
    iterations: Annotated[Count, Field(le=100)] = LDPC_ITERATIONS

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.modulation is None) != (self.code_rate is None):
            raise ValueError("give both modulation and code_rate, or neither for the best pair")
        if self.modulation and self.pairs:
            raise ValueError("give modulation and code_rate, or pairs, but not both")
        return self

    @property
    def candidates(self) -> list[Pair]:
        """The pairs to run."""
        single = [f"{self.modulation} {self.code_rate}"] if self.modulation else None
        words = map(str.split, dict.fromkeys(single or self.pairs or DEFAULT_PAIRS))
        return [Pair(modulation, Fraction(rate)) for modulation, rate in words]


class OwnSettings(Settings):
    """A user's scheme. Its table's `kind` is a `module:object` name or, in Python, the object."""

    kind: Literal["own"]
    target: Annotated[Any, Field(exclude=True, repr=False)] = None
    """That name or object."""
    folder: str | None = None
    """Where the module is looked for first."""
    model: str | None = None
    """The model whose classifier judges its pictures."""
    name: Name | None = None

    @property
    def title(self) -> str:
        if isinstance(self.target, str):
            return self.target
        return str(getattr(self.target, "__name__", type(self.target).__name__))

    @property
    def importable(self) -> bool:
        """Whether another process could find it."""
        return isinstance(self.target, str) and not self.target.startswith("__main__:")

    @field_serializer("kind")
    def _as_written(self, kind: str) -> str:
        return self.target if isinstance(self.target, str) else kind


def names_object(kind: object) -> bool:
    """Whether a `kind` is meant as `module:object`."""
    return isinstance(kind, str) and ":" in kind


def _own(table: Any) -> Any:
    if not isinstance(table, (*_PLAIN, Settings)):
        table = {"kind": table}
    if not isinstance(table, dict):
        return table
    kind = table.get("kind")
    if names_object(kind) and not re.fullmatch(rf"{_DOTTED}:{_DOTTED}", str(kind)):
        raise ValueError(
            f'kind = {kind!r:.80} is not "module:object", such as "mine:Scheme" for the class '
            "Scheme in mine.py; `folder` says where the module is"
        )
    if kind == "own" or names_object(kind) or not isinstance(kind, _PLAIN):
        return table | {"kind": "own", "target": None if kind == "own" else kind}
    return table


SchemeSettings = Annotated[
    ScGirSettings | BpgSettings | RivalSettings | LabelSettings | CapacitySettings | OwnSettings,
    Field(discriminator="kind"),
    BeforeValidator(_own),
]
