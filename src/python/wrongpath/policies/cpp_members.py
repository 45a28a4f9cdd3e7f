"""Finds the members of a policy in C++ that nothing uses.

The compiler has no warning for those. This reads code that it has accepted, and only needs to
tell one declaration of a class from the next.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from wrongpath.policies.hooks import CONTROLS, DECLARATIONS, HOOKS, Unused

METHODS = (*HOOKS, "subscriptions", "storage_bits", "reason")
COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|(?<!\d)'(?:\\.|[^'\\\n])+'""",
    re.DOTALL,
)
CLASS = re.compile(r"\b(class|struct)\s+(\w+)\s*(?:final\s*)?:([^{;()]*)\{")
ACCESS = re.compile(r"\b(public|protected|private)\s*:")
NO_MEMBER = re.compile(r"\b(using|typedef|friend|struct|class|enum|union|operator|override)\b|[#~]")
ACTS = re.compile(rf"\bcore\s*\.\s*({'|'.join(CONTROLS)}|history)\b")


class CppCode:
    def __init__(self, texts: Mapping[str, str]) -> None:
        """By path, with the policy's own file first."""
        self._bare = {path: _blanked(text, literals=True) for path, text in texts.items()}
        self._code = "\n".join(_blanked(text, literals=False) for text in texts.values())
        self._mentions = Counter(re.findall(r"\w+", "\n".join(self._bare.values())))

    def has_option(self, name: str) -> bool:
        """A call of option() whose name is worked out may ask for any that the code spells."""
        if re.search(rf'\boption\s*\(\s*"{name}"|"option\.{name}"', self._code):
            return True
        return f'"{name}"' in self._code and bool(re.search(r'\boption\s*\(\s*[^\s"]', self._code))

    def may_mean_to_leave_out(self, hook: str) -> bool:
        """Whether a hook without a subscription is also a helper, or depends on a choice."""
        chooses = (
            re.search(r"\?|\*|\b(if|switch)\b", body)
            for _, _, _, head, body in self._members()
            if re.search(r"\bsubscriptions\b", head)
        )
        return self._mentions[hook] > 1 or any(chooses)

    def has_hooks(self) -> bool:
        return any(self._mentions[name] for name in HOOKS)

    def unused(self) -> Iterator[Unused]:
        for path, offset, public, head, body in self._members():
            declarator = re.sub(r"\[\[.*?\]\]|<.*>", lambda m: " " * len(m[0]), head)
            found = re.search(r"(\w+)\s*(\(|=|\[|$)", declarator)
            if not found or NO_MEMBER.search(declarator[: found.start()]) or "override" in head:
                continue
            name, is_method = found[1], found[2] == "("
            if self._mentions[name] > 1 or name in (*METHODS, *DECLARATIONS) or name.isupper():
                continue
            is_static = bool(re.search(r"\bstatic\b", head))
            if is_method or is_static:
                line = 1 + self._bare[path].count("\n", 0, offset + found.start())
                shared = path != next(iter(self._bare))
                yield Unused(
                    name,
                    f"{path}:{line}",
                    head[found.end() :] if is_method else None,
                    acts=bool(ACTS.search(body)),
                    inner=shared or not public or (is_method and is_static),
                )

    def _members(self) -> Iterator[tuple[str, int, bool, str, str]]:
        """Of classes that derive from the engine's: where, whether public, and head and body."""
        classes = [(path, m) for path, text in self._bare.items() for m in CLASS.finditer(text)]
        policies = {"PluginPolicy"}
        for _ in classes:
            policies |= {m[2] for _, m in classes if policies & set(re.findall(r"\w+", m[3]))}
        for path, start in classes:
            public = start[1] == "struct"
            for offset, head, body in _declarations(self._bare[path], start.end()):
                for label in ACCESS.finditer(head):
                    public = label[1] == "public"
                if start[2] in policies:
                    yield path, offset, public, ACCESS.sub(lambda m: " " * len(m[0]), head), body


def _blanked(text: str, literals: bool) -> str:
    """Without its comments, and with all else where it was."""

    def blank(match: re.Match[str]) -> str:
        return re.sub(r"[^\n]", " ", match[0]) if literals or match[0][0] == "/" else match[0]

    return COMMENT_OR_LITERAL.sub(blank, text)


def _declarations(text: str, start: int) -> Iterator[tuple[int, str, str]]:
    """From there to the end of the class: each one's offset, its head, and its braces."""
    depth, opened = 0, start
    for mark in re.compile(r"[{}();]").finditer(text, start):
        opened = mark.start() if depth == 0 and mark[0] in "{;" else opened
        depth += (mark[0] in "{(") - (mark[0] in "})")
        if depth < 0:
            return
        if depth == 0 and mark[0] in "};":
            yield start, text[start:opened].rstrip(), text[opened : mark.end()]
            start = mark.end()
