"""Finds what a policy in Python defines or sets, and nothing would ever use."""

import ast
from collections.abc import Iterator, Mapping
from typing import cast

from wrongpath.policies.base import Policy
from wrongpath.policies.file import PolicyError
from wrongpath.policies.hooks import CONTROLS, DECLARATIONS, HOOKS, Unused, resembled

METHODS = (*HOOKS, "storage_bits", "__init__")
BY_NAME = {"getattr", "hasattr", "attrgetter", "methodcaller"}
REFLECTIVE = {"vars", "dir", "getmembers", "eval", "exec", "__dict__", "__getattribute__"}
PLAIN_DECORATORS = {"on", "staticmethod", "classmethod", "property", "cache", "cached_property"}
Function = ast.FunctionDef | ast.AsyncFunctionDef


class PythonCode:
    def __init__(self, texts: Mapping[str, str | bytes]) -> None:
        """By path, with the policy's own file first."""
        self._trees = {path: ast.parse(text, path) for path, text in texts.items()}
        self._own = next(iter(texts))
        self._attributes: set[str] = set()  # that are read from any object
        self._variables: set[str] = set()  # that are read outside functions
        self._anywhere: set[str] = set()
        self._reflects = False  # it reaches members by names that it works out
        for tree in self._trees.values():
            self._visit(tree, None)

    def mentions(self, name: str) -> bool:
        return self._reflects or name in self._attributes or name in self._variables

    def unused(self, kind: type[Policy]) -> Iterator[Unused]:
        classes = {each.__name__ for each in kind.__mro__}
        bases = [each for each in kind.__mro__ if not self._class_named(each.__name__)]
        for path, tree in self._trees.items():
            for owner in ast.walk(tree):
                if isinstance(owner, ast.ClassDef) and owner.name in classes:
                    for name, node in _defined_in(owner):
                        inherited = any(hasattr(base, name) for base in bases if base is not Policy)
                        if not (name in (*METHODS, *DECLARATIONS) or inherited):
                            yield from self._if_unused(name, node, path)

    def check_places(self, kind: type[Policy]) -> None:
        """Refuses a hook or a declaration that stands where the engine would not look."""
        tree = self._trees[self._own]
        for name, node in _defined_in(tree):
            known = name in (HOOKS if isinstance(node, Function) else DECLARATIONS)
            if known and name not in self._anywhere | self._attributes:
                raise self._error(node, f"{name} is outside the class, so it has no effect")
        for each in kind.__mro__:
            if owner := self._class_named(each.__name__, self._own):
                self._check_class(owner)

    def computed_from(self, option: str, kind: type[Policy]) -> int | None:
        """The line of an expression that reads an option before it can have been set."""
        for owner in filter(None, (self._class_named(each.__name__) for each in kind.__mro__)):
            ends = [node.end_lineno or 0 for name, node in _defined_in(owner) if name == option]
            for node in _run_at_once(owner) if ends else ():
                if isinstance(node, ast.Name) and node.id == option and node.lineno > ends[-1]:
                    return node.lineno
        for node in _run_at_once(self._trees[self._own]):
            read = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)
            if read and ast.unparse(node) == f"{kind.__name__}.{option}":
                return cast(ast.Attribute, node).lineno
        return None

    def late_imports(self) -> Iterator[tuple[str, ast.Import | ast.ImportFrom]]:
        """The statements within functions, each with its file."""
        for path, tree in self._trees.items():
            at_once = set(_run_at_once(tree))
            for node in ast.walk(tree):
                if isinstance(node, ast.Import | ast.ImportFrom) and node not in at_once:
                    yield path, node

    def sets_hooks(self) -> bool:
        """As `self.allow = self.strict` does."""
        nodes = (node for tree in self._trees.values() for node in ast.walk(tree))
        return any(isinstance(node, ast.Attribute) and node.attr in HOOKS for node in nodes)

    def variables_of_the_environment(self) -> set[str]:
        """If the code looks at the environment at all, any of its texts may be such a name."""
        if not {"environ", "getenv"} & (self._anywhere | self._attributes):
            return set()
        nodes = (node for tree in self._trees.values() for node in ast.walk(tree))
        texts = (node.value for node in nodes if isinstance(node, ast.Constant))
        return {text for text in texts if isinstance(text, str) and text.isidentifier()}

    def _visit(self, node: ast.AST, within: str | None) -> None:
        """A function's mention of its own name does not count."""
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            self._attributes |= {node.attr} - {within}
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Attribute):
            self._attributes.add(node.target.attr)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            self._anywhere.add(node.id)
            self._variables |= set() if within else {node.id}
        elif isinstance(node, ast.Call) and (called := _last_word(node.func)) in BY_NAME:
            for named in node.args[called.endswith("attr") :][:1]:
                if isinstance(named, ast.Constant):
                    self._attributes.add(str(named.value))
                else:
                    self._reflects = True
        self._reflects |= _last_word(node) in REFLECTIVE and not isinstance(node, ast.Call)
        for child in ast.iter_child_nodes(node):
            in_body = isinstance(node, Function) and child in node.body
            self._visit(child, getattr(node, "name", None) if in_body else within)

    def _if_unused(self, name: str, node: ast.stmt, path: str) -> Iterator[Unused]:
        if name in self._attributes or name in self._variables or name[:2] == name[-2:] == "__":
            return
        place, inner = f"{path}:{node.lineno}", name[0] == "_" or path != self._own
        inner |= self._reflects
        if not isinstance(node, Function):
            yield Unused(name, place, inner=inner)
            return
        decorators = set(map(_last_word, node.decorator_list))
        if decorators <= PLAIN_DECORATORS:  # any other may have put it in a table
            words = {each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute)}
            acts = not words.isdisjoint(CONTROLS)
            yield Unused(name, place, ast.unparse(node.args), acts, inner or bool(decorators))

    def _check_class(self, owner: ast.ClassDef) -> None:
        seen = set()
        for name, node in _defined_in(owner):
            if name in ("params", "random"):
                raise self._error(node, f"self.{name} is the engine's; choose another name")
            if name in HOOKS and name in seen and isinstance(node, Function):
                raise self._error(node, f"{name}() is defined twice, and only the last would run")
            seen.add(name)
            for each in ast.walk(node):
                if not (isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store)):
                    continue
                if _last_word(each.value) not in ("self", "type", "__class__", owner.name):
                    continue
                meant = resembled(each.attr, DECLARATIONS)
                if meant and not self.mentions(each.attr):
                    raise self._error(
                        each, f"{meant} takes effect only as an attribute of the class"
                    )
                if each.attr in HOOKS and name in HOOKS:
                    raise self._error(each, f"{each.attr} cannot be replaced once the policy runs")

    def _class_named(self, name: str, path: str | None = None) -> ast.ClassDef | None:
        trees = [self._trees[path]] if path else self._trees.values()
        nodes = (node for tree in trees for node in ast.walk(tree))
        return next((n for n in nodes if isinstance(n, ast.ClassDef) and n.name == name), None)

    def _error(self, node: ast.stmt | ast.expr, problem: str) -> PolicyError:
        return PolicyError(f"{self._own}:{node.lineno}: {problem}")


def _defined_in(owner: ast.ClassDef | ast.Module) -> Iterator[tuple[str, ast.stmt]]:
    for node in owner.body:
        if isinstance(node, Function):
            yield node.name, node
        elif isinstance(node, ast.Assign) or (isinstance(node, ast.AnnAssign) and node.value):
            for each in ast.walk(node):
                if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
                    yield each.id, node


def _run_at_once(node: ast.AST) -> Iterator[ast.AST]:
    """All below a node but the bodies of functions."""
    later = node.body if isinstance(node, Function) else []
    for child in ast.iter_child_nodes(node):
        if child not in later and not (isinstance(node, ast.Lambda) and child is node.body):
            yield child
            yield from _run_at_once(child)


def _last_word(node: ast.AST) -> str:
    """`c` for `c`, `a.b.c` and `a.c(d)`."""
    if isinstance(node, ast.Call):
        return _last_word(node.func)
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""
