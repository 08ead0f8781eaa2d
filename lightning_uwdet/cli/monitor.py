"""The `monitor` verb. The parser repeats settings in its errors and in `--print_config`, so both are filtered."""

import io
import re
from contextlib import redirect_stdout, suppress
from dataclasses import asdict
from typing import Any

import yaml

from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.monitoring.monitor import monitor

_QUOTED_VALUE = re.compile(r"\s*(Got|Given) value.*", re.S)
_SECRET_KEY = re.compile(r"pass(word|wd)?|pwd|secret|token", re.I)
_LOGIN = re.compile(r"(\w:(?!//)).*@", re.S)
_PARAMETER = re.compile(rf"((?:{_SECRET_KEY.pattern})=)[^&]*", re.I)


def run(invocation: Invocation) -> None:
    """Run the service until it is stopped."""
    try:
        if any(word.startswith("--print_config") for word in invocation.arguments):
            return _print_config(invocation)
        totals = invocation.call(monitor)
    except UwdetError as error:
        raise UwdetError(_QUOTED_VALUE.sub("", str(error))) from None
    invocation.report(asdict(totals), f"Stopped: {totals}. The database is in {totals.output}")


def _print_config(invocation: Invocation) -> None:
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        invocation.call(monitor)
    settings = _masked(yaml.safe_load(printed.getvalue()))
    print(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True), end="")


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: "***" if _SECRET_KEY.fullmatch(str(key)) else _masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item) for item in value]
    return _PARAMETER.sub(r"\1***", _LOGIN.sub(r"\1***@", value)) if isinstance(value, str) else value
