"""The `blocks` verb."""

import inspect
from typing import Any

from tabulate import tabulate

from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.nn.architectures import ARCHITECTURES
from lightning_uwdet.nn.blocks import BLOCKS, UPSAMPLERS, block_options
from lightning_uwdet.nn.slots import SLOTS, STAGES


def catalogue() -> dict[str, Any]:
    """List the built-in blocks with their options, the slots, and the architectures."""
    return {
        "blocks": {
            name: {"summary": (inspect.getdoc(block) or "").partition("\n")[0], "options": block_options(block)}
            for name, block in BLOCKS.items()
        },
        "upsamplers": list(UPSAMPLERS),
        "slots": list(SLOTS),
        "architectures": list(ARCHITECTURES),
    }


def run(invocation: Invocation) -> None:
    """Print the catalogue."""
    found = invocation.call(catalogue)
    blocks = [
        (name, block["summary"], "\n".join(f"{key}={value!r}" for key, value in block["options"].items()))
        for name, block in found["blocks"].items()
    ]
    slots = [
        ("context", "Replaces the context stage whole"),
        ("STAGE_unit", "Goes inside the stage's bottlenecks"),
        ("STAGE_post", "Runs after the stage"),
        ("upsample", " or ".join(found["upsamplers"])),
    ]
    sections = [
        tabulate(blocks, ("block", "what it is", "options"), maxcolwidths=[None, 64, None]),
        tabulate(slots, ("slot", "effect")),
        f"Stages: {', '.join(STAGES)}\nArchitectures: {', '.join(found['architectures'])}",
        "Fill a slot with --model.blocks.SLOT 'cbam(reduction=8)', or with the import path of your own block.",
    ]
    invocation.report(found, "\n\n".join(sections))
