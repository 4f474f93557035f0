"""The lines that add to a variable. They are found in the source, so the job's steps are never traced."""

from __future__ import annotations

import ast
import functools
import linecache
import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from tracekit_collectors.recording.growth.variables import CYCLE, MODULE_SCOPE, Variable
from tracekit_collectors.recording.user_lines import Line

MOST_LINES = 3
MOST_FILES = 12  # that are parsed for one name
_ADDS = re.compile(r"append|extend|add|update|insert|setdefault|put|push|write|heappush|insort")
_LOOKS_UP = ("setdefault", "get")
_HOOKS = re.compile(r"(\w*)_hooks")  # where torch keeps what `register_..._hook` is given
_SET_UP = ("__init__", "__post_init__", "reset", "clear", "setup")


class Use(IntEnum):
    """What a statement does with a name. The earlier ones are likelier to be what keeps memory."""

    ADDS = 0  # `x.append(y)`, `x[i] = y`, `x += y` or `x = f(x)`
    CALLS = 1  # `x(y)` or `x.method(y)`
    ASSIGNS = 2
    PASSES = 3  # as an argument, or to another name


class Mention(NamedTuple):
    name: str
    base: str | None  # of an attribute, as `self`; None for a plain name
    key: str  # as in `name["key"]`
    scope: str  # the function that a plain name belongs to
    use: Use
    runs_once: bool
    in_class: str
    line: Line
    callee: str = ""  # the function that it is passed to
    becomes: str | int = ""  # its name there, or its position


def keeping_lines(variables: list[Variable], files: Iterable[str]) -> list[Line]:
    """`variables` are the names of one object. What a library keeps is put down to the call of its owner."""
    files = list(files)
    for _ in range(4):
        mentions = [mention for variable in variables for mention in _mentions_of(variable, files)]
        aliases = [alias for mention in mentions for alias in _aliases(mention, files)]
        mentions += [mention for alias in aliases for mention in _mentions_of(alias, files)]
        ranked = [((one.runs_once, one.use), one.line) for one in mentions if one.use != Use.PASSES]
        if ranked:
            best = min(rank for rank, _ in ranked)
            return list(dict.fromkeys(line for rank, line in ranked if rank == best))[:MOST_LINES]
        variables = [variable.via for variable in variables if variable.via]
    return []


def _mentions_of(variable: Variable, files: list[str]) -> Iterator[Mention]:
    if variable.owner and (hooks := _HOOKS.fullmatch(variable.name)):
        calls = {f"register{hooks[1]}_hook", f"register_full{hooks[1]}_hook"}
        yield from (one for name in calls for one in _named(name, files))
    if not variable.file and not variable.owner:
        return
    classes = {kind.__name__ for kind in variable.owner.__mro__} if variable.owner else set()
    for one in _named(variable.name, [variable.file, *files]):
        if variable.key and one.key not in ("", variable.key):
            continue
        if variable.owner:
            is_it = one.base is not None and (one.base not in ("self", "cls") or one.in_class in classes)
        elif variable.name == CYCLE:
            is_it = one.line[::2] == (variable.file, variable.scope)
        elif one.base is None:
            is_it = one.line[0] == variable.file and variable.scope in ("", one.scope)
        else:
            is_it = variable.scope in (MODULE_SCOPE, "") and one.base != "self"
        if is_it:
            yield one


def _aliases(mention: Mention, files: list[str]) -> Iterator[Variable]:
    file, _, function = mention.line
    if mention.use != Use.PASSES:
        return
    if not mention.callee:
        yield Variable(str(mention.becomes), file, function)
        return
    for defining in _files_with(f"def {mention.callee}(", [file, *files]):
        for names in _Source.of(defining).parameters.get(mention.callee, ()):
            position = mention.becomes
            for name in names[position : position + 1] if isinstance(position, int) else [position]:
                yield Variable(name, defining, mention.callee)


def _named(name: str, files: list[str]) -> Iterator[Mention]:
    for file in _files_with(name, files):
        yield from (one for one in _Source.of(file).mentions if one.name == name)


def _files_with(text: str, files: list[str]) -> list[str]:
    return [file for file in dict.fromkeys(files) if file and text in _text(file)][:MOST_FILES]


def _text(file: str) -> str:
    return "".join(linecache.getlines(file))


def _path(node: ast.AST) -> tuple[str, str | None, str] | None:
    """The name, base and key of an expression such as `self.history["loss"][rank]`."""
    key = ""
    while True:
        if isinstance(node, ast.Subscript):
            index, node = node.slice, node.value
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in _LOOKS_UP and node.args:
            index, node = node.args[0], node.func.value  # type: ignore[attr-defined]
        else:
            break
        key = index.value if isinstance(index, ast.Constant) and isinstance(index.value, str) else ""
    if isinstance(node, ast.Attribute):
        return node.attr, getattr(node.value, "id", ""), key
    return (node.id, None, key) if isinstance(node, ast.Name) else None


class _Source(ast.NodeVisitor):
    """What each statement of a file does with the names in it."""

    def __init__(self, file: str) -> None:
        self.mentions: list[Mention] = []
        self.parameters: dict[str, list[list[str]]] = {}  # of the functions, less `self`
        self._file, self._class, self._in_loop = file, "", False
        self._functions: list[tuple[str, set[str]]] = []  # those around the statement, with their variables

    @staticmethod
    @functools.lru_cache(maxsize=2 * MOST_FILES)
    def of(file: str) -> _Source:
        source = _Source(file)
        try:
            source.visit(ast.parse(_text(file)))
        except (SyntaxError, ValueError, RecursionError):  # It has been edited since.
            source.mentions.clear()
        return source

    def _note(self, node: ast.AST, use: Use, callee: str = "", becomes: str | int = "") -> None:
        if (path := _path(node)) is None:
            return
        function = self._functions[-1][0] if self._functions else MODULE_SCOPE
        scope = next((name for name, own in reversed(self._functions) if path[0] in own), MODULE_SCOPE)
        runs_once = function in _SET_UP or (function == MODULE_SCOPE and not self._in_loop)
        line = (self._file, getattr(node, "lineno", 0), function)
        self.mentions.append(Mention(*path, scope, use, runs_once, self._class, line, callee, becomes))

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        outer, self._class = self._class, node.name
        self.generic_visit(node)
        self._class = outer

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        names = [one.arg for one in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)]
        self.parameters.setdefault(node.name, []).append([one for one in names if one not in ("self", "cls")])
        inner = list(ast.walk(node))
        own = {one.id for one in inner if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)}
        own -= {
            name for one in node.body if isinstance(one, (ast.Global, ast.Nonlocal)) for name in one.names
        }
        self._functions.append((node.name, own | set(names)))
        self.generic_visit(node)
        self._functions.pop()

    def visit_For(self, node: ast.For | ast.While) -> None:
        outer, self._in_loop = self._in_loop, True
        self.generic_visit(node)
        self._in_loop = outer

    visit_While = visit_For

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self._note(node.target, Use.ADDS)
        self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> None:
        read = {path[:2] for path in map(_path, ast.walk(node.value)) if path}
        for target in (one for each in node.targets for one in getattr(each, "elts", [each])):
            path = _path(target)
            adds = isinstance(target, ast.Subscript) or (path is not None and path[:2] in read)
            self._note(target, Use.ADDS if adds else Use.ASSIGNS)
            if isinstance(target, ast.Name):
                self._note(node.value, Use.PASSES, becomes=target.id)
        self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> None:
        called = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        self._note(node.func, Use.CALLS)
        if isinstance(node.func, ast.Attribute) and node.args + node.keywords:
            self._note(node.func.value, Use.ADDS if _ADDS.match(called) else Use.CALLS)
        for position, argument in enumerate(node.args):
            is_added_to = not position and called in ("heappush", "insort")
            self._note(argument, Use.ADDS if is_added_to else Use.PASSES, called or "?", position)
        for keyword in node.keywords:
            self._note(keyword.value, Use.PASSES, called or "?", keyword.arg or "")
        self.generic_visit(node)
