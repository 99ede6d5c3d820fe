"""Who etcd's members are, from what each of them says."""

from controller.clients.etcd import View, membership
from schemas.record import Node

NODES = tuple(Node(f"c{n}", "control", "control", n, f"192.168.2.{n}", None, "1.34.3") for n in (1, 2, 3))


def listed(*numbers):
    return [{"ID": str(n), "peerURLs": [f"https://192.168.2.{n}:2380"]} for n in numbers]


def test_members_are_named_by_address_and_healthy_only_if_they_answer_as_themselves():
    views = [View("1", "1", (2, 50), listed(1, 2, 9)), View("77", "77", (1, 3), listed(77))]
    assert [(each.node, each.healthy, each.leads) for each in membership(views, NODES)] == [
        ("192.168.2.9", False, False),
        ("c1", True, True),
        ("c2", False, False),
    ]


def test_the_list_of_a_member_that_was_cut_off_is_not_believed():
    views = [View("3", None, (9, 40), listed(1, 2, 3)), View("1", "1", (2, 50), listed(1, 2))]
    assert [each.node for each in membership(views, NODES)] == ["c1", "c2"]


def test_a_learner_alone_tells_nothing():
    assert membership([View("2", "1", (2, 50), [])], NODES) is None
