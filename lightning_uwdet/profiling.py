"""What a network costs: parameters, operations, time and memory."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from tabulate import SEPARATING_LINE, tabulate

from lightning_uwdet.core.errors import check_range
from lightning_uwdet.core.letterbox import check_input_size
from lightning_uwdet.nn.cost import Cost, count_cost
from lightning_uwdet.nn.model_files import read_model
from lightning_uwdet.nn.network import Network
from lightning_uwdet.nn.timing import measure_latency_ms, measure_peak_memory_mb
from lightning_uwdet.nn.torch_backend import TorchBackend

logger = logging.getLogger(__name__)

PAPERS_IMAGE_SIZE = 640


@dataclass(frozen=True)
class Profile(Cost):
    """A network's `Cost`, and what was measured on this machine.

    Attributes:
        latency_ms: The median time for one batch, from canvases to decoded boxes.
        peak_memory_mb: The most that the weights and the tensors of one batch hold at once.
        batch_size: The images in that batch.
        device: Where it ran.
        threads: The CPU threads that torch used.
    """

    latency_ms: float
    peak_memory_mb: float
    batch_size: int
    device: str
    threads: int

    def to_dict(self) -> dict[str, Any]:
        """Return the profile as JSON values."""
        return asdict(self)

    def table(self) -> str:
        """Return a table of the stages, and the totals below it."""
        rows: list[Any] = [
            [stage.name, stage.parameters, stage.parameters_fused, stage.macs / 1e6, stage.macs / self.macs]
            for stage in self.stages
        ]
        rows += [SEPARATING_LINE, ["total", self.parameters, self.parameters_fused, self.macs / 1e6, 1.0]]
        headers = ["stage", "parameters", "fused", "million MACs", "share"]
        where = f"cpu, {self.threads} threads" if self.device == "cpu" else self.device
        totals = [
            ("input", f"{self.image_size} x {self.image_size}"),
            ("GFLOPs", f"{self.gflops:.3f} (2 x MACs; {self.conv_macs:,} MACs are convolutions and linear layers)"),
            ("GFLOPs as the papers count", f"{self.paper_gflops:.3f} unfused, {self.paper_gflops_fused:.3f} fused"),
            ("latency", f"{self.latency_ms:.1f} ms for a batch of {self.batch_size} ({where})"),
            ("peak memory", f"{self.peak_memory_mb:.1f} MB of weights and tensors"),
        ]
        stages = tabulate(rows, headers, intfmt=",", floatfmt=("", "", "", ",.1f", ".1%"))
        return f"{stages}\n\n{tabulate(totals, tablefmt='plain')}"


def profile(
    model: str | Path | Network,
    image_size: int | None = None,
    batch_size: int = 1,
    device: str = "cpu",
    repeats: int = 20,
) -> Profile:
    """Count a network's parameters and operations, and measure its latency and peak memory.

    Args:
        model: A `.ckpt`, an Ultralytics `.pt`, or an unfused network.
        image_size: The side of the square input. By default a file's own, or else 640.
        batch_size: The images in each timed pass. Counts are always for one image.
        device: Where to measure: `cpu`, `cuda` or `cuda:N`.
        repeats: The number of timed passes.
    """
    check_range("batch_size", batch_size, 1, 1024)
    check_range("repeats", repeats, 1)
    if isinstance(model, Network):
        network, own_size = model, PAPERS_IMAGE_SIZE
    else:
        stored = read_model(model)
        network, own_size = stored.network(), stored.card.image_size
    image_size = own_size if image_size is None else image_size
    check_input_size("image_size", image_size)
    fused = TorchBackend(network, device).network

    cost = count_cost(network, image_size)
    if cost.uncounted_operators:
        logger.warning("MACs and GFLOPs leave out %s, whose cost is unknown.", ", ".join(cost.uncounted_operators))
    return Profile(
        **vars(cost),
        latency_ms=measure_latency_ms(fused, image_size, batch_size=batch_size, repeats=repeats),
        peak_memory_mb=measure_peak_memory_mb(fused, image_size, batch_size=batch_size),
        batch_size=batch_size,
        device=device,
        threads=torch.get_num_threads(),
    )
