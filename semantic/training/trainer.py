"""Trains the parts of a model in order, and records each in the model's card."""

import hashlib
import json
import os
import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_args

import torch
from torch import nn

from semlink.phy.devices import checked_device
from semlink.phy.errors import InputError
from semlink.phy.fading import FadingLink
from semlink.phy.files import locked, write_bytes
from semlink.phy.seeds import derive_seed
from semlink.phy.simulated import SimulatedLink
from semlink.semantic.architecture import Hub
from semlink.semantic.batches import fingerprint
from semlink.semantic.card import (
    CARD,
    Card,
    ClassifierPart,
    CoderPart,
    EncoderPart,
    Model,
    Part,
    PartName,
    RivalPart,
    bundled_models,
    open_model,
)
from semlink.semantic.hub import HubBackbone
from semlink.semantic.networks import load_classifier, load_coder, load_encoder, load_spatial_coder
from semlink.semantic.progress import Progress, silent
from semlink.semantic.rivals.shapes import RIVALS, RivalKind
from semlink.semantic.rivals.training import train_rival
from semlink.semantic.segmentation.training import train_segmenter
from semlink.semantic.storage import write_tensors
from semlink.semantic.training import ranks
from semlink.semantic.training.coder import rate_range, train_coder
from semlink.semantic.training.encoder import train_encoder
from semlink.semantic.training.examples import Examples
from semlink.semantic.training.features import neighbour_probe
from semlink.semantic.training.loop import Job
from semlink.semantic.training.recipe import Recipe, RivalRecipe, SemCcRecipe

_ORDER: tuple[PartName, ...] = get_args(PartName)


@dataclass(frozen=True)
class Trainer:
    """Brings the model in `folder` up to date with a recipe."""

    recipe: Recipe
    examples: Examples
    folder: Path
    command: str
    """Recorded in the card."""
    progress: Progress = silent
    open_link: Callable[[Any, int], FadingLink] = SimulatedLink
    """From one of the coder's `links` and a seed."""

    def train(self, only: PartName | None = None, overwrite: bool = False) -> Model:
        """Train the parts that are missing, resuming from their checkpoints.

        A finished part is kept. One made with other settings is refused, unless `overwrite`.
        """
        names = [name for name in _ORDER if getattr(self.recipe, name) and only in (None, name)]
        if not names:
            raise InputError(f"the training file has no [{only or 'encoder'}] table to train")
        self._check_inputs(names)
        with locked(self.folder):
            self._train(names, overwrite)
        return open_model(self.folder)

    def _train(self, names: list[PartName], overwrite: bool) -> None:
        for name in () if overwrite else names:
            self._is_finished(name)  # so that any refusal comes before any work
        makers: dict[PartName, Callable[[Job], Part]] = {
            "encoder": self._encoder,
            "coder": self._coder,
            "classifier": self._classifier,
            **{kind: partial(self._rival, kind) for kind in RIVALS},
        }
        for name in names:
            job = self._job(name)
            if overwrite:
                try:
                    job.check_checkpoint()
                except InputError:
                    job.checkpoint.unlink()
            elif self._is_finished(name):
                continue
            part = makers[name](job)
            card = self._card().model_copy(update={name: part})
            write_bytes(self.folder / CARD, card.model_dump_json(indent=1).encode() + b"\n")
            job.checkpoint.unlink(missing_ok=True)

    def _check_inputs(self, names: list[PartName]) -> None:
        recipe, card = self.recipe, self._card()
        checked_device(recipe.device)
        if recipe.coder:
            rate_range(recipe.coder, self.examples)
            self._start()
        encoder = card.encoder.architecture if card.encoder else None
        if recipe.encoder and "encoder" in names:
            encoder = recipe.encoder.backbone
            if source := recipe.encoder.model or recipe.encoder.start:
                encoder = self._borrowed(source)[1].architecture
        fine_tuning = "classifier" in names and recipe.classifier and recipe.classifier.from_encoder
        if encoder is None and (fine_tuning or "coder" in names):
            raise InputError(f"{self.folder} has no encoder yet; train an [encoder] first")
        if fine_tuning and isinstance(encoder, Hub):
            raise InputError("classifier.from_encoder needs a compact or resnet34 encoder")
        for rival in (getattr(recipe, kind) for kind in RIVALS if kind in names):
            rate_range(rival, self.examples)
            if rival.judge and (card.classifier or recipe.classifier):
                raise InputError(f"judge has no effect: {self.folder} has its own classifier")
            if rival.judge:
                self._judge(rival)
            elif not card.classifier and "classifier" not in names:
                raise InputError(
                    f"{self.folder} has no classifier to judge a rival's pictures; train a "
                    "[classifier] first, or name a model that has one with `judge`"
                )

    def _card(self) -> Card:
        channels, height, width = self.examples.images.shape[1:]
        fresh = Card(image_shape=(channels, height, width), classes=self.examples.classes)
        if not (self.folder / CARD).exists():
            return fresh
        card = open_model(self.folder).card
        if (card.image_shape, card.classes) != (fresh.image_shape, fresh.classes):
            raise InputError(f"{self.folder} holds a model for other images or classes")
        return card

    def _settings(self, name: PartName) -> dict[str, Any]:
        """What decides a part's weights, the encoder aside."""
        examples = self.examples
        table: dict[str, Any] = getattr(self.recipe, name).model_dump(mode="json")
        table |= {"domain": examples.domain} if examples.domain else {}
        data = {
            "data_sha256": self._data_sha256(name != "encoder"),
            "validation": examples.held_out,
        }
        if table.get("judge") and table["judge"] not in bundled_models():
            table["judge"] = os.path.relpath(table["judge"], self.folder)
        if name == "coder" and (start := self._start()):
            data["start_sha256"] = start[1].sha256
        if table.get("start"):
            table["start"] = self._encoder_start(table["start"])[1].sha256
        return table | data | {"seed": self.recipe.seed}

    def _data_sha256(self, labelled: bool) -> str:
        examples = self.examples
        labels = [examples.labels, examples.masks] if labelled else []
        return fingerprint(examples.images, *(one for one in labels if one is not None))

    def _is_finished(self, name: PartName) -> bool:
        card, table = self._card(), getattr(self.recipe, name)
        part: Part | None = getattr(card, name)
        job = self._job(name)
        if part is None or job.checkpoint.exists():
            job.check_checkpoint()
            return False
        if name == "encoder" and table.model:
            same = part.sha256 == self._borrowed(table.model)[1].sha256
        else:
            # A key that is newer than the card had its default.
            same = type(table)().model_dump(mode="json") | part.recipe == self._settings(name)
        if not same:
            raise InputError(
                f"{self.folder} has a finished {name} made with other settings or data; "
                f"choose another folder, or replace it with --overwrite --only {name}"
            )
        built_on = getattr(part, "encoder_sha256", None)
        if built_on and card.encoder and built_on != card.encoder.sha256:
            return False
        open_model(self.folder).require(name)
        return True

    def _job(self, name: PartName) -> Job:
        settings, encoder = self._settings(name), self._card().encoder
        if encoder and (name == "coder" or settings.get("from_encoder")):
            settings["encoder"] = encoder.sha256
        return Job(
            name,
            checkpoint=self.folder / f"{name}.checkpoint",
            identity=hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest(),
            seed=self.recipe.seed,
            device=self.recipe.device,
            dtype=_dtype(self.recipe),
            progress=self.progress,
        )

    def _record(self, name: PartName, job: Job, network: nn.Module) -> dict[str, Any]:
        """Store a network's weights in half precision, and return what every part's card says."""
        if isinstance(network, HubBackbone):
            file, sha256 = None, network.sha256
        else:
            file = f"{name}.safetensors"
            state = network.state_dict().items()
            write_tensors(self.folder / file, {key: _narrowed(value) for key, value in state})
            sha256 = hashlib.sha256((self.folder / file).read_bytes()).hexdigest()
        train, validation = self.examples.split()
        without = f" without {self.examples.domain}" if self.examples.domain else ""
        return {
            "file": file,
            "sha256": sha256,
            "data": f"{self.examples.name}{without}, training split: {len(train)} images, and "
            f"{len(validation)} more for validation only",
            "command": self.command,
            "training_s": round(job.seconds, 1),
            "hardware": _hardware(job),
            "recipe": self._settings(name),
            "history": job.history,
        }

    def _borrowed(self, source: str) -> tuple[Model, EncoderPart]:
        model = open_model(source)
        model.require("encoder")
        if model.card.image_shape[0] != self.examples.images.shape[1]:
            raise InputError(f"{model.name}'s encoder takes another number of colour channels")
        assert model.card.encoder is not None
        self._check_unseen(model.name, model.card.encoder)
        return model, model.card.encoder

    def _check_unseen(self, name: str, part: EncoderPart | CoderPart) -> None:
        """Refuse a part that was trained on what this training holds out."""
        examples, recipe = self.examples, part.recipe
        same_set = part.data.startswith((f"{examples.name},", f"{examples.name} without "))
        if same_set and examples.domain not in (None, recipe.get("domain")):
            raise InputError(f"{name} has seen the domain {examples.domain}")
        fewer = same_set and recipe["validation"] < examples.held_out
        if fewer and recipe["data_sha256"] == self._data_sha256(isinstance(part, CoderPart)):
            raise InputError(
                f"{name} has seen some of the validation images; set data.validation to "
                f"at most {recipe['validation']}"
            )
        if isinstance(part, EncoderPart) and part.start:
            self._check_unseen(name, part.start)

    def _encoder_start(self, source: str) -> tuple[Model, EncoderPart]:
        model, part = self._borrowed(source)
        if model.folder.resolve() == self.folder.resolve():
            raise InputError("encoder.start is also the model to be made; choose another `out`")
        if isinstance(part.architecture, Hub):
            raise InputError("encoder.start needs a compact or resnet34 encoder")
        return model, part

    def _start(self) -> tuple[Model, CoderPart] | None:
        """The coder to be fine-tuned, if any."""
        if not (self.recipe.coder and self.recipe.coder.model):
            return None
        model = open_model(self.recipe.coder.model)
        model.require("coder")
        if model.folder.resolve() == self.folder.resolve():
            raise InputError("coder.model is also the model to be made; choose another `out`")
        if len(model.card.classes) != len(self.examples.classes):
            raise InputError(f"{model.name}'s head has {len(model.card.classes)} classes")
        assert model.card.coder is not None
        self._check_unseen(model.name, model.card.coder)
        return model, model.card.coder

    def _encoder(self, job: Job) -> EncoderPart:
        recipe, examples = self.recipe.encoder, self.examples
        assert recipe is not None
        if recipe.model:
            model, part = self._borrowed(recipe.model)
            if part.file is None:
                return part
            file = "encoder.safetensors"
            write_bytes(self.folder / file, (model.folder / part.file).read_bytes())
            return part.model_copy(update={"file": file})
        if isinstance(recipe.backbone, Hub):
            record = self._record("encoder", job, HubBackbone(recipe.backbone))
            record["data"] = f"none: {recipe.backbone.name} as published"
            return EncoderPart(**record, labels_used=False, architecture=recipe.backbone)
        train, targets, weights, start = examples.split()[0], None, None, None
        if recipe.start:
            model, start = self._encoder_start(recipe.start)
            recipe = recipe.model_copy(update={"backbone": start.architecture})
            weights = load_encoder(model).state_dict()
        if recipe.teacher:
            teacher = HubBackbone(recipe.teacher, job.dtype).to(job.device)
            with job.untimed():
                targets = teacher.cached(examples.images, job.counter("teacher"))[train]
        network, correlation = train_encoder(
            examples.images[train],
            recipe,
            job,
            targets,
            probe=lambda encoder: neighbour_probe(encoder, examples, job),
            start=weights,
        )
        return EncoderPart(
            **self._record("encoder", job, network),
            labels_used=False,
            architecture=recipe.backbone,
            teacher=recipe.teacher or (start and start.teacher),
            start=start,
            correlation=correlation,
        )

    def _coder(self, job: Job) -> CoderPart:
        recipe, model = self.recipe.coder, open_model(self.folder)
        assert recipe is not None
        assert model.card.encoder is not None
        shape, labels_used = recipe.shape, recipe.labels
        begun: Any = None
        segments = self.examples.masks is not None
        if start := self._start():
            if start[1].encoder_sha256 != model.card.encoder.sha256:
                raise InputError(
                    f"{start[0].name}'s coder was trained for another encoder; set encoder.model "
                    "to the same model"
                )
            shape = start[1].architecture
            begun = (load_spatial_coder if segments else load_coder)(start[0])
            labels_used = start[1].labels_used or (recipe.labels and not recipe.keep_sender)
        links = [self.open_link(link, derive_seed(job.seed, "coder link")) for link in recipe.links]
        inputs = load_encoder(model), begun, links, self.examples, recipe, job
        coder = train_segmenter(*inputs) if segments else train_coder(*inputs)
        return CoderPart(
            **self._record("coder", job, coder),
            labels_used=labels_used,
            architecture=shape,
            latent=len(coder.centre),
            grid=getattr(coder, "grid", None),
            encoder_sha256=model.card.encoder.sha256,
        )

    def _classifier(self, job: Job) -> ClassifierPart:
        from semlink.semantic.training.classifier import train_classifier

        recipe, encoder = self.recipe.classifier, self._card().encoder
        assert recipe is not None
        architecture, start = recipe.backbone, None
        origin: dict[str, Any] = {}
        if recipe.from_encoder:
            assert encoder is not None
            assert not isinstance(encoder.architecture, Hub)
            architecture, start = encoder.architecture, load_encoder(open_model(self.folder))
            origin = {"encoder_sha256": encoder.sha256, "teacher": encoder.teacher}
        network = train_classifier(architecture, start, self.examples, recipe, job)
        record = self._record("classifier", job, network)
        return ClassifierPart(**record, **origin, labels_used=True, architecture=architecture)

    def _judge(self, recipe: RivalRecipe) -> Model:
        model = open_model(recipe.judge or self.folder)
        model.require("classifier")
        model.check_judges(self._card())
        return model

    def _rival(self, kind: RivalKind, job: Job) -> RivalPart:
        recipe: RivalRecipe = getattr(self.recipe, kind)
        judge, rates = self._judge(recipe), rate_range(recipe, self.examples)
        assert judge.card.classifier is not None
        links = [self.open_link(link, derive_seed(job.seed, "rival link")) for link in recipe.links]
        network = train_rival(load_classifier(judge), links, rates, self.examples, recipe, job)
        record, guided = self._record(kind, job, network), isinstance(recipe, SemCcRecipe)
        return RivalPart(
            **record,
            labels_used=guided,
            architecture=recipe.shape,
            k=rates,
            judge=record["recipe"]["judge"],
            guide_sha256=judge.card.classifier.sha256 if guided else None,
        )


def _narrowed(tensor: torch.Tensor) -> torch.Tensor:
    """Matrices in half precision. Vectors are small, and a variance may not fit in it."""
    return tensor.half() if tensor.ndim > 1 else tensor


def _dtype(recipe: Recipe) -> torch.dtype:
    """bfloat16 where it is asked for, or where the hardware has it."""
    if recipe.precision != "auto":
        mixed = recipe.precision == "bfloat16"
    elif recipe.device == "cpu":
        mixed = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    else:
        mixed = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if mixed else torch.float32


def _hardware(job: Job) -> str:
    precision = str(job.dtype).removeprefix("torch.")
    if job.name == "encoder" and ranks.count() > 1:
        precision += f", {ranks.count()} ranks"
    if job.device != "cpu":
        return f"{torch.cuda.get_device_name(job.device)}, {precision}"
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{name}, {torch.get_num_threads()} thread(s), {precision}"
