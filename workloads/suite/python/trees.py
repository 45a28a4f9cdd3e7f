"""trees.py ROUNDS"""

import operator
import sys

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "^": operator.xor}


class Leaf:
    def __init__(self, word: int | str) -> None:
        self.word = word

    def value(self, variables: dict[str, int]) -> int:
        return variables[self.word] if isinstance(self.word, str) else self.word

    def simplified(self) -> "Tree":
        return self

    def __str__(self) -> str:
        return str(self.word)


class Node:
    def __init__(self, sign: str, left: "Tree", right: "Tree") -> None:
        self.sign, self.left, self.right = sign, left, right

    def value(self, variables: dict[str, int]) -> int:
        operands = self.left.value(variables), self.right.value(variables)
        return int(OPERATIONS[self.sign](*operands)) % 1_000_003

    def simplified(self) -> "Tree":
        node = Node(self.sign, self.left.simplified(), self.right.simplified())
        sides = node.left, node.right
        known = all(isinstance(side, Leaf) and isinstance(side.word, int) for side in sides)
        return Leaf(node.value({})) if known else node

    def __str__(self) -> str:
        return f"({self.left} {self.sign} {self.right})"


Tree = Leaf | Node


class Grower:
    state = 1

    def draw(self, choices: int) -> int:
        self.state = self.state * 48271 % 2147483647
        return self.state % choices

    def grow(self, depth: int) -> Tree:
        if depth == 0 or self.draw(8) == 0:
            return Leaf("xyz"[self.draw(3)] if self.draw(2) else self.draw(100))
        return Node("+-*^"[self.draw(4)], self.grow(depth - 1), self.grow(depth - 1))


grower, texts = Grower(), {}
for number in range(int(sys.argv[1])):
    tree = grower.grow(7).simplified()
    texts[str(tree)] = sum(tree.value({"x": x, "y": number, "z": -x}) for x in range(3))
print(sum(texts.values()), max(map(len, sorted(texts))))
