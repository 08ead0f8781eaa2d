"""The command line: a table of verbs, each imported only when it is used."""

import atexit
import gc
import io
import logging
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module

from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.core.errors import UwdetError, unknown_choice
from lightning_uwdet.core.extras import needs_extra
from lightning_uwdet.core.memory import collector_paused
from lightning_uwdet.core.version import VERSION

# Each verb's module in this package, which has `run(invocation)`, and its line in the help.
VERBS = {
    "fit": ("training", "Train a detector"),
    "validate": ("training", "Score a checkpoint on the validation split"),
    "test": ("training", "Score a checkpoint on the test split"),
    "predict": ("predict", "Detect objects in images, videos and streams"),
    "count": ("count", "Turn survey video into MaxN, crossings and other counts"),
    "review": ("review", "Recompute counts after an analyst has sorted the tracks' pictures"),
    "monitor": ("monitor", "Watch a fish farm's cages, and publish counts and alerts"),
    "records": ("records", "Export a monitor's records as CSV"),
    "decode": ("decode", "Read a short payload from a monitor's fallback link"),
    "export": ("export", "Write a model for ONNX Runtime or OpenVINO, which need no torch"),
    "evaluate": ("evaluate", "Score a model or stored predictions, with a report"),
    "calibrate": ("calibrate", "Find the score threshold at which counts are unbiased"),
    "explain": ("explain", "Show what a stage of the network responds to"),
    "study": ("study", "Compare variants over several seeds"),
    "audit": ("audit", "Describe a dataset, and find its flaws and leaks"),
    "split": ("split", "Write a copy of a dataset with leak-free splits"),
    "profile": ("profile", "Count a network's parameters and operations, and time it"),
    "blocks": ("blocks", "List the blocks, slots and architectures"),
}


def main(argv: Sequence[str] | None = None) -> None:
    """Run one verb. A user's mistake ends in one message on standard error and a non-zero status."""
    verb, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if verb in ("-h", "--help"):
        print("usage: uwdet VERB [--help] [flags]\n")
        print("\n".join(f"  {name:<10} {summary}" for name, (_, summary) in VERBS.items()))
        return
    if verb == "--version":
        print(VERSION)
        return
    atexit.register(gc.freeze)  # or Python spends most of a second searching torch for garbage as it exits
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack the letters of a class's name
    logger = logging.getLogger("lightning_uwdet")
    handler = logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        if verb not in VERBS:
            raise unknown_choice("verb", verb, VERBS)
        invocation = Invocation(verb, arguments, sys.stdout)
        # With --json, standard output carries the result alone, whatever libraries print.
        with redirect_stdout(sys.stderr if invocation.wants_json else sys.stdout), needs_extra():
            with collector_paused():
                module = import_module(f"{__name__}.{VERBS[verb][0]}")
            module.run(invocation)
    except (UwdetError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    finally:
        logger.removeHandler(handler)
