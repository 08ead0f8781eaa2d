"""The `decode` verb."""

import yaml

from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.monitoring.payloads import decode_payload


def run(invocation: Invocation) -> None:
    """Print what a payload says."""
    decoded = invocation.call(decode_payload)
    text = yaml.safe_dump(decoded, sort_keys=False, allow_unicode=True, default_flow_style=None)
    invocation.report(decoded, text.rstrip())
