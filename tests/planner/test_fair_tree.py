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
from ccs.planner.standing import standing_in_words, standings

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


@settings(max_examples=200, derandomize=True, deadline=None)
@given(trees(), charges, owners, owners)
def test_of_two_users_the_one_with_the_better_rank_goes_first(tree, past, one, other):
    fair = fair_tree(tree, past)
    members = [fair.member(*owner) for owner in (one, other)]
    found = standings(fair, members, NOW)
    paths = [fair.path(*owner) for owner in (one, other)]
    split = next((pair for pair in zip(*paths, strict=False) if pair[0] != pair[1]), None)
    # Siblings that are level with each other take turns by age.
    if split and len({fair.per_share(it, fair.used(it, NOW)) for it in split}) == 2:
        first, second = fair.order(requests([(one, (1, 0)), (other, (1, 0))]), NOW)
        assert (found[members[first.id]].rank, found[members[second.id]].rank) == (1, 2)


def test_the_sentence_names_the_highest_level_that_is_over_its_share():
    tree = {"a": AccountNode(), "b": AccountNode("a"), "c": AccountNode(shares=3)}
    fair = fair_tree(tree, [(("b", "u1"), (6, 0), NOW), (("c", "u3"), (4, 0), NOW)])
    waiting = requests([(who, (1, 0)) for who in (("b", "u1"), ("b", "u2"), ("c", "u3"))])
    assert [standing_in_words(fair, it, waiting, NOW) for it in waiting[1:]] == [
        "By fair share, user u2 in b has rank 2 of the 3 who wait, as account a has had 60% of "
        "the recent use at its level, with 25% of the shares.",
        "By fair share, user u3 in c has rank 1 of the 3 who wait, and has used no more than its "
        "share.",
    ]
    assert standing_in_words(fair, waiting[0], waiting[:1], NOW) == ""
