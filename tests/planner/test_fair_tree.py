"""Fair share over a tree, against a model that picks one request at a time."""

from fractions import Fraction
from math import inf

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccs.model.account_tree import AccountNode
from ccs.model.charge import Charge
from ccs.model.machine import Gpu, Island, Node
from ccs.model.request import Request
from ccs.model.slot import Size
from ccs.model.terms import Terms
from ccs.planner.fair_tree import FairTree, Party

NAMES, USERS, HALF_LIFE, NOW, CPUS_PER_GPU = "abcde", ["u1", "u2", "u3"], 100, 300, 4
NODES = (Node("g", "main", 8, 1, (Gpu("x", 1),) * 2), Node("c", "main", 100, 1))

shares = st.sampled_from([None, 0, 1, 1, 2, 4])
owners = st.tuples(st.sampled_from([None, "label", *NAMES]), st.sampled_from(USERS))
amounts = st.tuples(st.integers(1, 9), st.integers(0, 2))
charges = st.lists(st.tuples(owners, amounts, st.sampled_from([0, 100, 200, 300])), max_size=8)
jobs = st.lists(st.tuples(owners, amounts), max_size=12)


@st.composite
def trees(draw):
    return {
        name: AccountNode(
            draw(st.sampled_from([None, *NAMES[:number]])),
            draw(shares),
            draw(st.dictionaries(st.sampled_from(USERS), shares)),
        )
        for number, name in enumerate(NAMES[: draw(st.integers(0, 5))])
    }


def fair_tree(tree, past=()):
    fair = FairTree(HALF_LIFE)
    fair.survey(Island("test", (), NODES, account_tree=tree))
    for (account, user), (cpus, gpus), at in past:
        fair.charge(Charge(user, cpus, at, account, gpus))
    return fair


def requests(waiting):
    return [
        Request(id, user, 0, Terms(account=account), 1, Size(1, cpus, 1, gpus))
        for id, ((account, user), (cpus, gpus)) in enumerate(waiting)
    ]


def competitors(tree, account, user):
    """Return the name and the shares of who competes for this work, at each level from the top."""
    if account not in tree:
        return [(user, 1)]
    members = tree[account].member_shares
    found = [((account, user), members.get(user, 1))]
    if found[0][1] is None:
        found = [((account, "all"), [*members.values()].count(None))]
    while account:
        if tree[account].shares is not None:
            found.insert(0, (account, tree[account].shares))
        account = tree[account].parent
    return found


def slow_order(tree, past, waiting):
    def weight(cpus, gpus):
        return max(cpus, gpus * CPUS_PER_GPU)

    used = [(who, Fraction(weight(*size), 2 ** ((NOW - at) // 100))) for who, size, at in past]
    left, order = dict(enumerate(waiting)), []

    def next_of(ids, level):
        paths = {id: competitors(tree, *left[id][0]) for id in ids}
        if any(len(path) == level for path in paths.values()):
            return min(ids)
        turns = []
        for sibling in {path[level] for path in paths.values()}:
            total = sum(amount for who, amount in used if sibling in competitors(tree, *who))
            first = next_of([id for id in ids if paths[id][level] == sibling], level + 1)
            turns.append(
                (
                    Fraction(total, sibling[1]) if sibling[1] else inf,
                    total * (not sibling[1]),
                    first,
                )
            )
        return min(turns)[2]

    while left:
        order.append(id := next_of(list(left), 0))
        who, size = left.pop(id)
        used.append((who, weight(*size)))
    return order


@settings(max_examples=300, derandomize=True, deadline=None)
@given(trees(), charges, jobs)
def test_the_order_is_that_of_walking_down_the_tree_for_each_request(tree, past, waiting):
    order = fair_tree(tree, past).order(requests(waiting), NOW)
    assert [request.id for request in order] == slow_order(tree, past, waiting)


def test_without_accounts_users_compete_whatever_labels_they_give():
    past = [(("label", "u1"), (8, 0), NOW), ((None, "u1"), (8, 0), NOW - HALF_LIFE)]
    assert fair_tree({}, past).used(Party(None, "u1"), NOW) == pytest.approx(12)
