"""The `study` verb."""

import inspect
import json
from collections.abc import Iterator
from dataclasses import replace

from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.core.configs import read_config
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.reports.study import verdict_table
from lightning_uwdet.study import run_study

_FIT_FLAGS = ("--model.", "--data.", "--trainer.", "--validations")


def run(invocation: Invocation) -> None:
    """Run the study, and end with a non-zero status if any run has no result."""
    result = replace(invocation, arguments=list(_translated(invocation))).call(run_study)
    comparison = result.comparison
    lines = [verdict_table(comparison).text(), *comparison.warnings, f"The report is {result.output / 'report.html'}"]
    invocation.report(result.to_dict(), "\n".join(lines))
    if result.unfinished:
        raise UwdetError(f"{len(result.unfinished)} of the runs did not finish. Run the study again to retry them.")


def _translated(invocation: Invocation) -> Iterator[str]:
    """Gather the flags that are meant for `fit`, and tell the study's file from a `--config` of this verb's flags."""
    own_keys = inspect.signature(run_study).parameters.keys()
    studies = [file for file in invocation.values_of("--config") if not read_config(file).keys() <= own_keys]
    if len(studies) > 1:
        raise UwdetError(
            f"a study is one file, not {' and '.join(studies)}. Name the configs of `fit` under `extends`."
        )
    fit_flags = [f"--import={module}" for module in invocation.values_of("--import")]
    words = iter(invocation.arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag == "--config" or flag.startswith(_FIT_FLAGS):
            value = value if equals else next(words, "")
            if flag != "--config":
                fit_flags.append(f"{flag}={value}")
            else:
                yield f"--study={value}" if value in studies else f"--config={value}"
        else:
            yield word
    if fit_flags:
        yield f"--fit_flags+={json.dumps(fit_flags)}"
