"""Recompiles a function so that its conditions and calls go through ``tracing``.

Everything stays in the function's own frame and on its own line, so debuggers and tracebacks show
the user's source. Functions defined inside it are left alone until they are called.
"""

import ast
import contextlib
import copy
import functools
import inspect
import itertools
import linecache
import re
import sys
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

# The keyword argument through which rewritten code reaches `convert` and the module `tracing`.
RUNTIME = "__torchdali__"
RESULT = "__torchdali_result__"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FRAME_READERS = ("super", "locals", "vars", "dir", "eval", "exec")
# The methods that change a list, a dict or a NumPy array.
_MUTATORS = {
    *("append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse"),
    *("update", "setdefault", "popitem", "fill", "put"),
}
# Each time that the end of a block is repeated in two branches, the code may double.
_MOST_DOUBLINGS = 5


def _walk(nodes: Sequence[ast.AST], skip: tuple[type, ...] = _SCOPES) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, skip):
            yield from _walk([*ast.iter_child_nodes(node)], skip)


def _fill(template: str, origin: ast.AST, **parts: ast.expr) -> Any:
    """A statement at the start of ``origin``, with ``parts`` in place of their names."""
    statement = ast.parse(template.replace("$", f"{RUNTIME}.tracing.")).body[0]
    nodes: list[Any] = [*ast.walk(statement)]
    for node in nodes:
        ast.copy_location(node, origin)
        node.end_lineno, node.end_col_offset = getattr(node, "lineno", None), None

    class Substitution(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return parts.get(node.id, node)

    return Substitution().visit(statement)


def _always_leaves(block: list[ast.stmt]) -> bool:
    return any(
        isinstance(statement, ast.Return | ast.Continue | ast.Break | ast.Raise)
        or (isinstance(statement, ast.If) and all(map(_always_leaves, _arms(statement))))
        for statement in block
    )


def _arms(statement: ast.If) -> tuple[list[ast.stmt], list[ast.stmt]]:
    return statement.body, statement.orelse


def _without_exits(block: list[ast.stmt], kind: type, doublings: int = 0) -> list[ast.stmt]:
    """Both branches must be traced, so what follows an early exit moves into the other one."""
    for index, statement in enumerate(block):
        rest = block[index + 1 :]
        if isinstance(statement, kind):
            value = getattr(statement, "value", None)
            replacement = f"{RESULT} = VALUE" if value else "pass"
            return [*block[:index], _fill(replacement, statement, VALUE=value or ast.Constant(0))]
        if isinstance(statement, ast.With) and not rest:
            statement.body = _without_exits(statement.body, kind, doublings)
        if isinstance(statement, ast.Try) and not rest and not statement.orelse:
            for part in [statement, *statement.handlers]:
                part.body = _without_exits(part.body, kind, doublings)  # type: ignore[attr-defined]
        if isinstance(statement, ast.If) and any(isinstance(n, kind) for n in _walk([statement])):
            goes_on = [not _always_leaves(arm) for arm in _arms(statement)]
            doublings += bool(rest) and all(goes_on)
            if doublings > _MOST_DOUBLINGS:
                break
            statement.body, statement.orelse = (
                _without_exits(arm + (copy.deepcopy(rest) if more else []), kind, doublings)
                for arm, more in zip(_arms(statement), goes_on, strict=True)
            )
            return block[: index + 1]
    return block


def _is_path(node: ast.expr) -> bool:
    """Whether it is like ``a.b["c"][d]``, which can be evaluated again without harm."""
    harmless = (
        ast.Name,
        ast.Constant,
        ast.Attribute,
        ast.Subscript,
        ast.UnaryOp,
        ast.BinOp,
        ast.Tuple,
    )
    return all(isinstance(part, harmless) for part in ast.walk(node) if isinstance(part, ast.expr))


def _changed_in_place(node: ast.AST) -> ast.expr | None:
    if isinstance(node, ast.AugAssign):
        return node.target
    if isinstance(node, ast.Call) and isinstance(method := node.func, ast.Attribute):
        is_torchs = method.attr.endswith("_") and not method.attr.startswith("_")
        return method.value if is_torchs or method.attr in _MUTATORS else None
    return None


def _changes(statement: ast.If) -> str:
    """Lambdas for what it assigns (variables, then items and attributes) or may change in place."""
    names: dict[str, str] = {}
    owners: dict[str, None] = {}
    changed: dict[str, None] = {}
    for node in _walk([*statement.body, *statement.orelse], _SCOPES + _COMPREHENSIONS):
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            if isinstance(node, ast.Name):
                names[node.id] = f"{node.id},"
            elif isinstance(node, ast.Attribute | ast.Subscript) and _is_path(node.value):
                name = f"lambda o: o.{node.attr}" if isinstance(node, ast.Attribute) else None
                owners[f", (lambda: {ast.unparse(node.value)}, {name})"] = None
        if (target := _changed_in_place(node)) is not None and _is_path(target):
            changed[f"lambda: {ast.unparse(target)},"] = None
    return f"lambda: ({''.join(names.values())}){''.join(owners)}, changed=({''.join(changed)})"


def _needs_its_frame(nodes: Sequence[ast.AST]) -> bool:
    return any(
        isinstance(node, ast.NamedExpr | ast.Yield | ast.YieldFrom)
        or (isinstance(node, ast.Name) and node.id in _FRAME_READERS)
        for node in _walk(nodes)
    )


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._numbers = itertools.count()

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.For | ast.While):
            node.body = _without_exits(node.body, ast.Continue)
        return node if isinstance(node, _SCOPES) else super().visit(node)

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        name, changes = f"__torchdali_if_{next(self._numbers)}__", _changes(node)
        self.generic_visit(node)
        start = _fill(f"{name} = $If(__TEST__, {changes})", node, __TEST__=node.test)
        first, second = (_fill(f"if {name}.{arm}(): pass", node) for arm in ("then", "otherwise"))
        first.body, second.body = node.body, node.orelse or second.body
        return [start, first, second, _fill(f"{name}.merge()", node)]

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        if _needs_its_frame([node.body, node.orelse]):
            return node
        parts = {"TEST": node.test, "A": node.body, "B": node.orelse}
        return _fill("$choose(TEST, lambda: A, lambda: B)", node, **parts).value

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        if _needs_its_frame(node.values[1:]):
            return node
        template = f"${'both' if isinstance(node.op, ast.And) else 'either'}(A, lambda: B)"
        return functools.reduce(
            lambda right, left: _fill(template, node, A=left, B=right).value, node.values[::-1]
        )

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if len(node.ops) == 1 or _needs_its_frame(node.comparators):
            return node
        call = _fill("$compare(A)", node, A=node.left).value
        for op, right in zip(node.ops, node.comparators, strict=True):
            test = ast.unparse(ast.Compare(ast.Name("a"), [op], [ast.Name("b")]))
            call.args.append(_fill(f"(lambda a, b: {test}, lambda: B)", node, B=right).value)
        return call

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        is_not = isinstance(node.op, ast.Not)
        return _fill("$truth(A, negate=True)", node, A=node.operand).value if is_not else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in ("locals", "vars") and not node.args:
            return _fill("$own_variables(A)", node, A=node).value
        node.func = _fill(f"{RUNTIME}.convert(A)", node.func, A=node.func).value
        return node


def _defines(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first_line = min([node.lineno, *(part.lineno for part in node.decorator_list)])
        return (node.name, first_line) == (code.co_name, code.co_firstlineno)
    if not isinstance(node, ast.Lambda) or code.co_name != "<lambda>":
        return False
    return node.lineno == code.co_firstlineno and _is_the_lambda(node, code)


if sys.version_info >= (3, 11):

    def _is_the_lambda(node: ast.Lambda, code: CodeType) -> bool:
        """Several may share a line; the code's instructions all lie within the right one."""
        start = node.body.lineno, node.body.col_offset
        end = node.end_lineno, node.end_col_offset
        spans: list[Any] = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if d]
        return all(start <= a and b <= end for a, b in spans)

else:

    def _is_the_lambda(node: ast.Lambda, code: CodeType) -> bool:
        """Instructions have no columns yet, but the right one compiles to the same code."""
        # The class's name is part of the private names that its lambdas use.
        names = (re.match(r"_([^_]\w*?)__", name) for name in code.co_names + code.co_freevars)
        for owner in {"_", *(name[1] for name in names if name)}:
            source = f"class {owner}:\n def _({', '.join(code.co_freevars)}): return LAMBDA"
            module = ast.Module([_fill(source, node, LAMBDA=node)], [])
            with contextlib.suppress(SyntaxError):
                found = compile(module, "", "exec", dont_inherit=True)
                for _ in range(3):
                    found = [c for c in found.co_consts if isinstance(c, CodeType)][-1]
                if _meaning(found) == _meaning(code):
                    return True
        return False

    def _meaning(code: CodeType) -> tuple[Any, ...]:
        """All of it but the qualified names of the functions that it defines."""
        constants = [
            _meaning(value) if isinstance(value, CodeType) else repr(value)
            for value in code.co_consts
            if not (isinstance(value, str) and "<lambda>." in value)
        ]
        return code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants


def _rewritten_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            if RUNTIME in constant.co_varnames:
                yield constant
            yield from _rewritten_code(constant)


@functools.lru_cache(8)
def _parse(source: str) -> ast.Module:
    return ast.parse(source)


@functools.lru_cache(1024)
def rewrite(code: CodeType, filename: str) -> CodeType | None:
    """New code with the same free variables, or ``None`` if the source cannot be had.

    Code objects of different files can be equal, so ``filename`` is part of the cache's key.
    """
    try:
        statements = _parse("".join(linecache.getlines(filename))).body
    except SyntaxError:
        return None
    # What encloses the function is compiled too, because it decides what its names mean.
    line = code.co_firstlineno
    futures = [s for s in statements if isinstance(s, ast.ImportFrom) and s.module == "__future__"]
    around = [s for s in statements if line <= (s.end_lineno or 0)][:1]
    module = ast.Module(futures + copy.deepcopy(around), [])
    found: list[Any] = [node for node in ast.walk(module) if _defines(node, code)]
    if not found:
        return None
    function = found[-1]
    if isinstance(function, ast.FunctionDef):
        first, last = _fill(f"{RESULT} = None", function), _fill(f"return {RESULT}", function)
        body = ast.Module([first, *_without_exits(function.body, ast.Return), last], [])
        function.body = _Rewriter().visit(body).body
    else:
        function.body = _Rewriter().visit(function.body)
    function.args.kwonlyargs.append(ast.copy_location(ast.arg(RUNTIME), function))
    function.args.kw_defaults.append(None)
    try:
        new = next(_rewritten_code(compile(module, filename, "exec", dont_inherit=True)))
    except (SyntaxError, RecursionError):
        return None
    # A file may have changed since it was imported.
    names = slice(code.co_argcount + code.co_kwonlyargcount)
    is_same = new.co_varnames[names] == code.co_varnames[names]
    is_same &= not (new.co_flags ^ code.co_flags) & inspect.CO_GENERATOR  # A dead `yield` is lost.
    return new if is_same and set(new.co_freevars) <= set(code.co_freevars) else None
