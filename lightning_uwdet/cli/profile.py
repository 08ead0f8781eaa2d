"""The `profile` verb."""

import inspect
from dataclasses import replace
from pathlib import Path

from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.core.configs import read_config
from lightning_uwdet.core.errors import UwdetError, check_range
from lightning_uwdet.nn.network import Network
from lightning_uwdet.profiling import Profile, profile

_FIT_FLAGS = ("--model.", "--data.", "--trainer.", "--seed_everything")


def run(invocation: Invocation) -> None:
    """Profile a model file, or the network that `fit` would build."""

    def profile_model(
        model: Path | None = None,
        classes: int | None = None,
        image_size: int | None = None,
        batch_size: int = 1,
        device: str = "cpu",
        repeats: int = 20,
    ) -> Profile:
        """Profile a model file, or the network that `fit` would build from its --config files and --model.* flags.

        Args:
            model: A `.ckpt` or an Ultralytics `.pt`.
            classes: Without a file, the number of classes. By default that of --data.path.
            image_size: The side of the square input. By default the file's or the config's, or else 640.
            batch_size: The images in each timed pass. Counts are always for one image.
            device: Where to measure: `cpu`, `cuda` or `cuda:N`.
            repeats: The number of timed passes.
        """
        if model and (fit_arguments or classes):
            raise UwdetError("--model FILE fixes the network: leave out --classes and fit's configs and flags.")
        if model:
            return profile(model, image_size, batch_size, device, repeats)
        if not fit_arguments and classes is None:
            raise UwdetError("name a network: --model FILE, or --config FILE with --classes N.")
        network, configured_size = _configured_network(replace(invocation, arguments=fit_arguments), classes)
        return profile(network, configured_size if image_size is None else image_size, batch_size, device, repeats)

    own_arguments, fit_arguments = _separate(invocation.arguments, set(inspect.signature(profile_model).parameters))
    result = replace(invocation, arguments=own_arguments).call(profile_model)
    invocation.report(result.to_dict(), result.table())


def _separate(arguments: list[str], own_keys: set[str]) -> tuple[list[str], list[str]]:
    """Split the arguments into this verb's own and those that are written for `fit`."""
    own: list[str] = []
    for_fit: list[str] = []
    words = iter(arguments)
    for word in words:
        flag, has_value, value = word.partition("=")
        is_config = flag in ("--config", "-c")
        if not (is_config or flag.startswith(_FIT_FLAGS)):
            own.append(word)
            continue
        value = value if has_value else next(words, "")
        settings = read_config(value) if is_config else {}
        is_own = any(
            not isinstance(settings[key], dict) for key in own_keys & settings.keys()
        )  # fit's `model` is a dict
        (own if is_own else for_fit).append(f"{flag}={value}")
    if for_fit and "--print_config" in own:
        own.remove("--print_config")
        for_fit.append("--print_config")
    return own, for_fit


def _configured_network(invocation: Invocation, classes: int | None) -> tuple[Network, int | None]:
    """Return the network that `fit` would build, and its input size if one is set. Nothing is downloaded."""
    from lightning_uwdet.cli.lightning_cli import DetectionCLI  # Lightning is slow to import, and a file needs none

    cli = DetectionCLI(invocation)
    if classes is None and cli.config.data.path is None:
        raise UwdetError("the size of the head depends on the number of classes: pass --classes N, or --data.path.")
    classes = len(cli.build_data().class_names) if classes is None else classes
    check_range("classes", classes, 1, 100_000)
    return cli.build_module([str(index) for index in range(classes)]).network, cli.config.data.image_size
