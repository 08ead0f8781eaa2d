"""What every verb shares: flags from a function's signature, `--import`, `--json` and the wording of errors."""

import json
import re
import sys
from argparse import SUPPRESS
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TextIO, TypeVar

import yaml
from jsonargparse import ArgumentError, ArgumentParser, Namespace
from jsonargparse.typing import Path_fr

from lightning_uwdet.core.configs import config_chain, read_config
from lightning_uwdet.core.errors import UwdetError, closest_match
from lightning_uwdet.core.trust import trust_module

Result = TypeVar("Result")

# How jsonargparse words an unknown key: on the command line, in a section of a file, and at its top.
_UNKNOWN_KEY = (
    r"[Uu]nrecognized (?:arguments|option): .*?--([^\s=]+)",
    r"^Group '(.+?)' does not accept option '(.+?)'",
    r"^Option '(.+?)' is not accepted",
)


@dataclass(frozen=True)
class Invocation:
    """One run of a verb.

    Attributes:
        verb: Its name.
        arguments: The words after it.
        stdout: The real standard output, which `--json` keeps for the result.
    """

    verb: str
    arguments: list[str]
    stdout: TextIO

    @property
    def wants_json(self) -> bool:
        """Whether `--json` was given."""
        return "--json" in self.arguments

    def values_of(self, flag: str) -> list[str]:
        """Return every value given to `flag`, for the few that are needed before parsing."""
        joined = [word.partition("=")[2] for word in self.arguments if word.startswith(f"{flag}=")]
        return [value for word, value in zip(self.arguments, self.arguments[1:], strict=False) if word == flag] + joined

    def call(self, function: Callable[..., Result]) -> Result:
        """Call `function` with the flags that its signature and docstring define."""
        parser = ArgumentParser(prog=f"uwdet {self.verb}", exit_on_error=False, allow_abbrev=False)
        parser.add_argument(
            "--config",
            action="config",
            help="A YAML file of flags, or a shipped one's name. Later files and flags win.",
        )
        keys = parser.add_function_arguments(function)
        arguments = self.prepare(parser)
        with explained_errors(parser):
            settings = parser.instantiate(parser.parse_args(arguments))
        return function(**{key: settings[key] for key in dict.fromkeys(key.partition(".")[0] for key in keys)})

    def prepare(self, parser: ArgumentParser) -> list[str]:
        """Add the shared flags to `parser`, carry out each `--import`, and return the arguments to parse."""
        parser.add_argument("--json", action="store_true", help="Print the result as one JSON object.")
        parser.add_argument("--import", metavar="MODULE", help="Import a module that defines blocks. Repeatable.")
        parser.add_argument("--extends", type=Any, help=SUPPRESS)  # a key of config files, resolved below
        for action in parser._actions:
            if getattr(action, "_typehint", None) is bool:  # so that `--draw` means `--draw true`
                action.nargs, action.const = "?", True
        parser.parse_path = partial(_parse_file, parser)
        # `python -m` searches the working folder, and the `uwdet` script must behave alike.
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        for module in self.values_of("--import"):
            try:
                trust_module(module)
            except ImportError as error:
                raise UwdetError(f"--import {module}: {error}.") from error
        return list(self._with_extended_configs())

    def _with_extended_configs(self) -> Iterator[str]:
        """Put before each `--config` the files that it extends, unless an earlier one has brought them in."""
        applied: set[Path] = set()
        words = iter(self.arguments)
        for word in words:
            flag, _, value = word.partition("=")
            if flag not in ("--config", "-c"):
                yield word
                continue
            *parents, config = config_chain(value or next(words, ""))
            files = [*(parent for parent in parents if parent not in applied), config]
            yield from (f"--config={file}" for file in files if read_config(file))  # the parser refuses an empty file
            applied |= {*parents, config}

    def report(self, record: dict[str, Any], text: str) -> None:
        """Print the result: `record` under `--json`, and otherwise `text`."""
        print(json.dumps(record, default=str, allow_nan=False) if self.wants_json else text, file=self.stdout)


def _parse_file(parser: ArgumentParser, path: str, **options: Any) -> Namespace:
    """Let PyYAML decode a config. The parser's own method reads it in the locale's encoding."""
    document = yaml.compose(Path(path).read_bytes(), yaml.SafeLoader)
    text = yaml.serialize(document, allow_unicode=True) if document else ""
    with Path_fr(path).relative_path_context():
        return parser.parse_string(text, **options)


@contextmanager
def explained_errors(parser: ArgumentParser) -> Iterator[None]:
    """Turn a parser's error into one message, with the nearest valid key where a key was not known."""
    try:
        yield
    except ArgumentError as error:
        raise UwdetError(_explain(str(error), parser)) from error


def _explain(message: str, parser: ArgumentParser) -> str:
    unknown = next(filter(None, (re.search(pattern, message) for pattern in _UNKNOWN_KEY)), None)
    if unknown is None:
        return message
    key, keys = ".".join(unknown.groups()), [action.dest for action in parser._actions]
    # A key that is right but for its section, as in --batch_size, is nearer than any lookalike.
    hint = closest_match(
        key, [known for known in keys if known.endswith(f".{key.rpartition('.')[2]}")] or keys, cutoff=0
    )
    return f"no setting named {key!r}.{hint} --help lists them all."
