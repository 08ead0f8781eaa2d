"""The logic of `DetectionModule`, for either Lightning package."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import torch
from torch import Tensor

from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.errors import UwdetError, check_range
from lightning_uwdet.core.version import VERSION
from lightning_uwdet.data.batch import Batch
from lightning_uwdet.data.progress import agreed_progress
from lightning_uwdet.nn.architectures import DEFAULT_ARCHITECTURE, build_network
from lightning_uwdet.nn.assigner import Targets
from lightning_uwdet.nn.head import RawOutput
from lightning_uwdet.nn.loss import TERMS, detection_loss
from lightning_uwdet.nn.model_files import CARD_KEY, WEIGHTS_PREFIX, read_model
from lightning_uwdet.nn.network import decode, to_network_input
from lightning_uwdet.nn.slots import Blocks
from lightning_uwdet.nn.uwdet import IOU_THRESHOLD as UWDET_IOU_THRESHOLD
from lightning_uwdet.runtime.selection import MAP_SCORE_THRESHOLD, select_detections
from lightning_uwdet.training.allocator import keep_freed_memory
from lightning_uwdet.training.averaging import WeightAverage
from lightning_uwdet.training.metrics import AccuracyLogic
from lightning_uwdet.training.optimization import Optimization, Span, apply_schedule, build_optimizer
from lightning_uwdet.training.starting_point import (
    has_pretrained_backbone,
    inherit_architecture,
    load_starting_weights,
    refuse_change,
)
from lightning_uwdet.training.trainable import train_only

if TYPE_CHECKING:
    from pytorch_lightning import LightningModule as _Base
else:
    _Base = object

DEFAULT_IMAGE_SIZE = 640
REPORT_BATCHES = 10
"""Losses are read only this often: reading makes the host wait for a GPU, and logging takes milliseconds."""


class ModuleLogic(_Base):
    """Trains a detector.

    Attributes:
        network: A plain `nn.Module`. After `fit` it holds the averaged weights, as checkpoints do.
        image_size: The input size that the weights were trained at, once that is known.
    """

    accuracy_callback: ClassVar[type]

    def __init__(
        self,
        class_names: Sequence[str],
        arch: str | None = None,
        blocks: Blocks | None = None,
        weights: str | Path | None = None,
        pretrained: bool | str = True,
        backbone: str | None = None,
        class_towers: Literal["separable", "dense"] | None = None,
        block_dropout: float = 0.0,
        optimization: Optimization | None = None,
        compile: bool = False,
    ) -> None:
        """Build the network. Starting weights are loaded when a fresh run begins, and never on a resume.

        Args:
            class_names: The classes to detect.
            arch: The architecture; `blocks` lists them. By default that of `weights`, with its blocks, or `uwdet-n`.
            blocks: What fills the slots. In Python, also a dict from slot to string or class.
            weights: A `.ckpt` or an Ultralytics `.pt` to start from. Every weight that fits is loaded.
            pretrained: Without `weights`, start `uwdet` from its ImageNet backbone: download it, or read this file.
            backbone: A timm model for `uwdet` to use instead of its own.
            class_towers: The kind of class towers for a YOLO head, instead of its own.
            block_dropout: The share of each inserted block's output that is dropped in training.
            optimization: The optimiser and its schedule.
            compile: Train through `torch.compile`, with CUDA graphs on a GPU. It pays in long runs on a GPU only.
        """
        super().__init__()
        check_range("block_dropout", block_dropout, 0, 0.99)
        if isinstance(class_names, str) or not 0 < len(set(class_names)) == len(class_names):
            raise UwdetError(f"class_names must be a list of different names, not {class_names!r}.")
        blocks, self.class_names = Blocks.of(blocks), [str(name) for name in class_names]
        card = ModelCard(
            arch or DEFAULT_ARCHITECTURE,
            tuple(self.class_names),
            DEFAULT_IMAGE_SIZE,
            blocks.names(),
            backbone,
            class_towers,
        )
        card = inherit_architecture(card, weights) if arch is None and weights is not None else card
        self._card = replace(card, iou_threshold=UWDET_IOU_THRESHOLD) if card.arch.startswith("uwdet") else card
        self.network = build_network(
            self._card.arch,
            len(class_names),
            self._card.blocks | blocks.filled(),
            backbone=self._card.backbone,
            class_towers=self._card.class_towers,
            block_dropout=block_dropout,
        ).to(memory_format=torch.channels_last)
        self.optimization = optimization or Optimization()
        self.image_size: int | None = None
        self.span, self.phase, self.batches_done = Span(self.optimization), 1, 0
        self._weights, self._pretrained, self._compile = weights, pretrained, compile
        self._average: WeightAverage | None = None
        self._restored: dict[str, Any] = {}
        self._progress, self._has_started = 0.0, False
        design = {key: getattr(self._card, key) for key in ("arch", "blocks", "backbone", "class_towers")}
        self.save_hyperparameters(design | {"block_dropout": block_dropout, "optimization": asdict(self.optimization)})

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: str | Path, map_location: Any = None, **options: Any) -> Self:  # type: ignore[override]
        """Open a `.ckpt` or an Ultralytics `.pt`. Unlike Lightning's method, it imports nothing the file names."""
        module = cls(read_model(checkpoint_path).card.class_names, weights=checkpoint_path, **options)
        module.load_starting_weights()
        return module.to(map_location) if isinstance(map_location, str | torch.device) else module

    @property
    def card(self) -> ModelCard:
        """The description that checkpoints carry."""
        return replace(self._card, image_size=self.image_size or DEFAULT_IMAGE_SIZE)

    @property
    def has_pretrained_weights(self) -> bool:
        """Whether any weights are loaded, or will be when the run begins."""
        from_timm = has_pretrained_backbone(self._card.arch, self._pretrained)
        return bool(self.network.pretrained_names) or self._weights is not None or from_timm

    def load_starting_weights(self) -> None:
        """Load `weights` or the pretrained backbone, unless the network has been given weights already."""
        if self.network.pretrained_names or self._has_started:
            return
        if source := load_starting_weights(self.network, self._card, self._weights, self._pretrained):
            self._follow(source)
        self._has_started = True

    def restart_optimization(self) -> None:
        """Forget the optimiser's momentum and restart the average's ramp, as a new freezing phase does."""
        self.trainer.optimizers[0].state.clear()
        if self._average:
            self._average.updates = 0

    def forward(self, images: Tensor) -> tuple[RawOutput, ...]:
        """Run the network on `(B, 3, H, W)` RGB in [0, 1]."""
        return self.network(images)

    def configure_callbacks(self) -> Any:
        is_there = any(isinstance(callback, AccuracyLogic) for callback in self.trainer.callbacks)  # type: ignore[attr-defined]
        return [] if is_there else [self.accuracy_callback()]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Lightning has restored any checkpoint by now, and the groups depend on which weights are pretrained.
        self.load_starting_weights()
        if self._restored:
            self.network.pretrained_names = frozenset(self._restored["pretrained_names"])
        is_scaled = getattr(self.trainer.precision_plugin, "scaler", None) is not None
        return build_optimizer(self.network, self.optimization, fused=self.device.type == "cuda" and not is_scaled)

    def on_fit_start(self) -> None:
        if self.device.type == "cpu":
            keep_freed_memory()
        if hasattr(data := self.trainer.datamodule, "dataset"):  # type: ignore[attr-defined]
            self.image_size = data.image_size
            self._card = replace(self._card, category_ids=data.split("train").category_ids)
        self._average = WeightAverage(self.network)
        self.span, self.phase, self.batches_done = Span(self.optimization), 1, 0
        if self._restored:
            self.network.load_state_dict(self._restored["weights"])
            self.network.pretrained_names = frozenset(self._restored["pretrained_names"])
            self._average.updates, self.batches_done = self._restored["average_updates"], self._restored["batches_done"]
            torch.set_rng_state(self._restored["random_state"])
            self._restored = {}
        train_only(self.network, self.optimization)
        self._forward: Callable[[Tensor], tuple[RawOutput, ...]] = self._run
        if self._compile:
            self._forward = torch.compile(self._run, mode="reduce-overhead", dynamic=False)
        self._loss_sums, self._loss_count = torch.zeros(len(TERMS), device=self.device), 0

    def on_train_epoch_start(self) -> None:
        self._loss_sums, self._loss_count = torch.zeros_like(self._loss_sums), 0

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        trainer, per_epoch = self.trainer, int(self.trainer.num_training_batches)
        self._progress = agreed_progress(trainer, batch_idx / per_epoch)
        self.rate = apply_schedule(trainer.optimizers[0], self.span, self._progress, self.batches_done, per_epoch)
        loss, terms = self._loss(self._forward(batch.images), batch)
        self._loss_sums += terms
        self._loss_count += 1
        self.batches_done += 1
        if batch_idx % REPORT_BATCHES == 0 or batch_idx + 1 == per_epoch:
            self._report_training_losses()
        # Rates and clipping are stated for gradients summed over all pictures of a step, and Lightning averages.
        return loss * len(batch.images) * trainer.accumulate_grad_batches * trainer.world_size

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        if gradient_clip_val is not None:
            super().configure_gradient_clipping(optimizer, gradient_clip_val, gradient_clip_algorithm)
        elif self.optimization.max_gradient_norm:
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            torch.nn.utils.clip_grad_norm_(weights, self.optimization.max_gradient_norm, foreach=True)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self._average:
            self._average.update(self.optimization.average_decay, self.optimization.average_ramp_steps)

    def on_fit_end(self) -> None:
        if self._average:
            self._average.share_statistics()
            self.network.load_state_dict(self._average.network.state_dict())
        self._average = None
        self.network.train().requires_grad_(True)
        del self._forward  # a compiled function cannot be copied or pickled

    def setup(self, stage: str) -> None:
        if self._average:  # an interrupted fit left its average behind
            self.on_fit_end()
        if hasattr(self.trainer.strategy, "_ddp_kwargs"):
            # Weights are frozen after DDP has wrapped them; any frozen earlier would never be synchronised again.
            self.trainer.strategy._ddp_kwargs["find_unused_parameters"] = True

    def on_validation_start(self) -> None:
        if self._average:
            self._average.share_statistics()
        elif self._weights is not None:
            self.load_starting_weights()
        # In a list, so that it does not become a submodule.
        self._evaluated = [(self._average.network if self._average else self.network).fused()]

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        outputs = self._evaluated[0](to_network_input(batch.images))
        split, terms = "test" if self.trainer.testing else "val", self._loss(outputs, batch)[1]
        losses = {f"{split}/{name}": value for name, value in zip(("loss", *TERMS), (terms.sum(), *terms), strict=True)}
        self.log_dict(losses, batch_size=len(batch.images), sync_dist=True)
        boxes, scores = (values.cpu().numpy() for values in decode(outputs, *batch.images.shape[1:3]))
        card, nms = replace(self._card, score_threshold=MAP_SCORE_THRESHOLD), self.network.needs_nms
        return {
            "predictions": [
                select_detections(boxes[row], scores[row], letterbox, card, nms=nms, multi_label=True)
                for row, (_, letterbox) in enumerate(batch.sources)
            ]
        }

    on_test_start = on_validation_start
    test_step = validation_step

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not all(values.isfinite().all() for values in checkpoint["state_dict"].values()):
            raise self._diverged("the weights are")
        provenance = self._card.provenance | {"lightning_uwdet": VERSION, "steps": self.global_step}
        checkpoint[CARD_KEY] = replace(self.card, provenance=provenance).to_dict()
        if self._average is None:
            return
        checkpoint["state_dict"] = self._average.network.state_dict(prefix=WEIGHTS_PREFIX)
        if "optimizer_states" in checkpoint:
            checkpoint["training_state"] = {
                "weights": self.network.state_dict(),
                "optimizer": self.optimization.optimizer,
                "pretrained_names": sorted(self.network.pretrained_names),
                "average_updates": self._average.updates,
                "batches_done": self.batches_done,
                "random_state": torch.get_rng_state(),
            }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = ModelCard.from_dict(checkpoint[CARD_KEY])
        self._restored = dict(checkpoint.get("training_state", {})) if self.trainer.state.fn == "fit" else {}
        for key in ("arch", "class_names", "blocks", "backbone", "class_towers"):
            refuse_change(key, getattr(stored, key), getattr(self._card, key))
        if self._restored:
            refuse_change("optimizer", self._restored["optimizer"], self.optimization.optimizer)
        self._follow(stored)

    def _follow(self, source: ModelCard) -> None:
        """Take over what belongs to loaded weights: their input size, and the licence that stays with them."""
        self.image_size = source.image_size
        licence = {key: value for key, value in source.provenance.items() if key == "weights_licence"}
        self._card = replace(self._card, provenance=licence)

    def _run(self, canvases: Tensor) -> tuple[RawOutput, ...]:
        return self.network(to_network_input(canvases))

    def _loss(self, outputs: tuple[RawOutput, ...], batch: Batch) -> tuple[Tensor, Tensor]:
        targets = Targets(batch.boxes[:, 0].long(), batch.boxes[:, 5].long(), batch.boxes[:, 1:5])
        height, width = batch.images.shape[1:3]
        options: dict[str, Any] = {"progress": self._progress, "class_gain": self.optimization.class_gain}
        return detection_loss(outputs, targets, height, width, needs_nms=self.network.needs_nms, **options)

    def _report_training_losses(self) -> None:
        """Log the means of the epoch so far; their last values are the epoch's."""
        means = (self._loss_sums / self._loss_count).cpu()
        if not means.isfinite().all():
            raise self._diverged("the loss is")
        self.log_dict({f"train/{name}": mean for name, mean in zip(TERMS, means, strict=True)}, prog_bar=True)
        self.log_dict({"train/loss": means.sum(), "learning_rate": self.rate})

    def _diverged(self, subject: str) -> UwdetError:
        return UwdetError(
            f"{subject} not finite in epoch {self.current_epoch + 1}, so training has stopped. Checkpoints from before "
            "are untouched. Lower --model.optimization.learning_rate, or train with --trainer.precision 32."
        )
