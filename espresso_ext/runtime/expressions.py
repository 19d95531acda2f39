"""Parsing the values that fairseq's settings write as Python expressions, such as `[1] * 5 + [3]`, without eval."""

import ast
from typing import Any

from espresso_ext.runtime.errors import EspressoError

_MAX_ITEMS = 1000


def parse_expression(text: object, where: str) -> Any:
    """The value of a literal, or of lists that are added or repeated. `where` names the setting in an error."""
    try:
        return _value(ast.parse(str(text).strip(), mode="eval").body)
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        raise EspressoError(
            f"{where} is {str(text)[:80]!r}, which is not a number or a list.",
            "Write it like 3, [5, 3, 3] or [1]*5+[3], and a dict like \"{'name': 1}\".",
        ) from None


def parse_dict(text: str, where: str) -> dict[str, Any]:
    value = parse_expression(text, where)
    if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
        raise EspressoError(f"{where} is {text[:200]!r}, which is not a dict.", "Write it like \"{'name': 1}\".")
    return value


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.BinOp):
        left, right = _value(node.left), _value(node.right)
        if isinstance(node.op, ast.Add) and isinstance(left, list):
            return left + right
        items, count = (right, left) if isinstance(left, int) else (left, right)
        if isinstance(node.op, ast.Mult) and isinstance(items, list) and len(items) * count <= _MAX_ITEMS:
            return items * count
    return ast.literal_eval(node)
