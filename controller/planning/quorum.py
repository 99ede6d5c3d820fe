"""Which changes etcd can take, judged on the members that it reports. Each answer is "" or the obstacle."""

from collections.abc import Sequence

from schemas.observed import Member

NO_ANSWER = "no member of etcd answers"


def lost(members: Sequence[Member] | None) -> str:
    if members is None:
        return NO_ANSWER
    voters = [member for member in members if not member.learner]
    down = [member.node for member in voters if not member.healthy]
    if len(down) * 2 < len(voters):
        return ""
    return f"etcd has no quorum: {len(down)} of its {len(voters)} members are down ({', '.join(down)})"


def against_removing(node: str, members: Sequence[Member] | None) -> str:
    if obstacle := lost(members):
        return obstacle
    rest = [member for member in members or () if member.node != node]
    if all(member.learner for member in rest):
        return f"{node} is the last member of etcd"
    return f"etcd would lose its quorum without {node}" if lost(rest) else ""


def against_changing(node: str, members: Sequence[Member] | None) -> str:
    """A join or a restart of `node` needs every other member well."""
    if members is None:
        return NO_ANSWER
    unwell = [m.node for m in members if m.node != node and (m.learner or not m.healthy)]
    return f"etcd member {', '.join(unwell)} is not healthy" if unwell else ""
