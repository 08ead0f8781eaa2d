"""Parsing strings such as `cbam(reduction=8)`, without evaluating them."""

import ast
from typing import Any

from lightning_uwdet.core.errors import UwdetError


def parse_call(text: str) -> tuple[str, dict[str, Any]]:
    """Split a dotted name from its literal keywords.

    >>> parse_call("my_lab.Gate(sizes=(3, 5), bias=false)")
    ('my_lab.Gate', {'sizes': (3, 5), 'bias': False})
    """
    try:
        node = ast.parse(text.strip(), mode="eval").body
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        name = ast.unparse(call.func)
        if call.args or not all(part.isidentifier() for part in name.split(".")):
            raise ValueError(text)
        return name, dict(_keyword(keyword) for keyword in call.keywords)
    except (SyntaxError, ValueError, TypeError, RecursionError) as error:
        raise UwdetError(
            f"cannot read {text!r}: write a name, or a name with literal keywords, as in cbam(reduction=8)."
        ) from error


def _keyword(keyword: ast.keyword) -> tuple[str, Any]:
    if keyword.arg is None:
        raise ValueError("** is not a keyword")
    # These strings sit in YAML files, where people write true and false.
    yaml_constants = {"true": True, "false": False, "null": None}
    if isinstance(keyword.value, ast.Name) and keyword.value.id in yaml_constants:
        return keyword.arg, yaml_constants[keyword.value.id]
    return keyword.arg, ast.literal_eval(keyword.value)
