"""What a formula may contain. formulaic evaluates terms as Python, so they are checked first."""

import ast

from deconfounder.errors import InputError
from deconfounder.wording import named

FUNCTIONS = (
    *("C", "I", "Q", "Treatment", "bs", "cc", "cr", "cs", "poly", "center", "scale", "standardize"),
    *("abs", "exp", "log", "log2", "log10"),
)
NUMPY_FUNCTIONS = (
    *("abs", "arcsinh", "ceil", "clip", "cos", "exp", "expm1", "floor", "log", "log1p", "log2"),
    *("log10", "maximum", "minimum", "pi", "power", "round", "sign", "sin", "sqrt", "square"),
    *("tanh", "where"),
)
_ARITHMETIC = (
    *(ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Name, ast.Constant, ast.keyword),
    *(ast.List, ast.Tuple, ast.operator, ast.unaryop, ast.cmpop, ast.Load),
)


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Attribute) or getattr(node.func, "id", "") in FUNCTIONS
    if isinstance(node, ast.Attribute):
        return getattr(node.value, "id", "") == "np" and node.attr in NUMPY_FUNCTIONS
    return isinstance(node, _ARITHMETIC)


def require_arithmetic(code: str) -> None:
    """A name in a table or a graph can end up here, and must not be able to run anything."""
    from formulaic.utils.code import sanitize_variable_names

    try:
        tree = ast.parse(sanitize_variable_names(code, {}, {}), mode="eval")
    except (SyntaxError, ValueError, RecursionError):
        tree = None
    if tree is None or not all(map(_is_allowed, ast.walk(tree))):
        raise InputError(
            f"The formula term {code!r} is not allowed. A term may hold arithmetic, comparisons, "
            f"{named(FUNCTIONS, 20)}, and numpy functions such as np.sqrt. Compute anything else "
            "as a column."
        )
    # Python would take it for an exclusive or, which whole numbers even allow.
    if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
        raise InputError(f"In a formula, a power is written **. Write {code.replace('^', '**')}.")
