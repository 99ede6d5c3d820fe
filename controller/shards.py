"""Which of several controllers looks after a cluster.

Shards only divide the work. The lease keeps a cluster to one writer, also while their number changes.
"""

import hashlib
import re
from dataclasses import dataclass

from controller.errors import PermanentError


@dataclass(frozen=True)
class Shard:
    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str | None) -> "Shard":
        """`1/3`, or `keelwright-1/3`, as a StatefulSet names its pods."""
        if text is None:
            return cls()
        found = re.fullmatch(r"(?:.*-)?([0-9]{1,4})/([0-9]{1,4})", text.strip())
        if not found or int(found[1]) >= int(found[2]):
            raise PermanentError(
                f"KEELWRIGHT_SHARD is {text!r}: write INDEX/COUNT, counting from 0, like 0/3"
            )
        return cls(int(found[1]), int(found[2]))

    @property
    def leads(self) -> bool:
        """One shard does what concerns the whole fleet."""
        return self.index == 0

    def has(self, cluster: str) -> bool:
        """By rendezvous hashing: a further shard takes its share from the others, and nothing else moves."""
        scores = [hashlib.sha256(f"{index} {cluster}".encode()).digest() for index in range(self.count)]
        return scores[self.index] == max(scores)
