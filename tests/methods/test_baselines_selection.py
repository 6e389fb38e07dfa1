"""Each baseline's selection rule, against cases worked out by hand."""

import random
from functools import partial

import pytest

from kppo_async.methods.baselines.ampo import by_importance
from kppo_async.methods.baselines.bandits import Bandit, ucb_bonus, ucb_e_bonus
from kppo_async.methods.baselines.common import UNFIT
from kppo_async.methods.baselines.mcts import Node, Tree
from kppo_async.methods.baselines.opro import Scored, best_of


def bandit(*rounds, most_rows=1000):
    """The nth pull scores each arm as `rounds[n]` does; the last of them holds from then on."""
    pulls = []

    async def pull(arms, rows):
        scores = rounds[min(len(pulls), len(rounds) - 1)]
        pulls.append((sorted(arms), rows))
        return [scores[arm] for arm in arms]

    return Bandit(len(rounds[0]), pull, most_rows), pulls


class InOrder(random.Random):
    def sample(self, items, count):
        return list(items[:count])


def test_opro_keeps_the_best_and_prefers_the_older():
    history = [Scored(*each) for each in zip("abcde", [0.4, 0.6, UNFIT, 0.6, 0.5], strict=True)]
    assert [each.candidate for each in best_of(history, 3)] == ["b", "d", "e"]
    assert [each.candidate for each in best_of(history, 9)] == ["b", "d", "e", "a"]


@pytest.mark.parametrize(("most_rows", "rows"), [(1000, 33), (20, 20)])
async def test_brute_force_shares_out_the_budget(most_rows, rows):
    player, pulls = bandit([0.5, 0.7, 0.5], most_rows=most_rows)
    assert await player.brute_force(100) == [1, 0, 2]
    assert pulls == [([0, 1, 2], rows)]


async def test_ucb():
    # Pull 1 has ln 1 = 0, so it follows the means. Pull 2 takes the unseen arms 2 and 3. At pull 3, with
    # sqrt(ln 3 / 20) = .234 and sqrt(ln 3 / 10) = .331, the bounds are .734, .834, .781 and .531.
    player, pulls = bandit([0.5, 0.6, 0.45, 0.2])
    assert await player.ucb(4, 2, 10, partial(ucb_bonus, 1.0), InOrder()) == [1, 0, 2, 3]
    assert pulls == [([0, 1], 10), ([0, 1], 10), ([2, 3], 10), ([1, 2], 10)]


async def test_ucb_e():
    # Unseen arms go first. With c = 2 the bonus is .894 after 10 rows and .632 after 20, so the bounds
    # at pull 3 are 1.394, 1.694, 1.094; at pull 4 1.394, 1.432, 1.094; at pull 5 1.394, 1.316, 1.094.
    player, pulls = bandit([0.5, 0.8, 0.2])
    assert await player.ucb(6, 1, 10, partial(ucb_e_bonus, 2.0), InOrder()) == [1, 0, 2]
    assert [arms for arms, _ in pulls] == [[0], [1], [2], [1], [1], [0]]


async def test_ucb_never_ranks_an_arm_that_it_did_not_score():
    player, _ = bandit([0.0, 0.9, 0.9])
    assert await player.ucb(1, 1, 10, partial(ucb_bonus, 1.0), InOrder()) == [0]


async def test_successive_rejects():
    # 96 / (1/2 + 1/2 + 1/3 + 1/4) = 60.6, so an arm has 16, 21 and 31 rows when 4, 3 and 2 are left.
    # Arm 0 has a bad second phase, but its mean of .686 outlasts arm 3's .5 and then beats arm 2's .6.
    player, pulls = bandit([0.9, 0.1, 0.6, 0.5], [0.0, 1.0, 0.6, 0.5], [0.6, 1.0, 0.6, 1.0])
    assert await player.successive_rejects(100) == [0, 2, 3, 1]
    assert pulls == [([0, 1, 2, 3], 16), ([0, 2, 3], 5), ([0, 2], 10)]


async def test_successive_halving():
    # Three phases of 30 evaluations, for 5, 3 and 2 arms.
    player, pulls = bandit([0.1, 0.9, 0.5, 0.7, 0.2], [1.0, 0.3, 0.5, 0.6, 1.0], [1.0, 1.0, 0.8, 0.7, 1.0])
    assert await player.successive_halving(90) == [2, 3, 1, 4, 0]
    assert pulls == [([0, 1, 2, 3, 4], 6), ([1, 2, 3], 10), ([2, 3], 15)]


@pytest.mark.parametrize("selector", ["brute_force", "successive_rejects", "successive_halving"])
@pytest.mark.parametrize(("scores", "best"), [([0.5], 0), ([0.1, UNFIT, 0.3], 2)])
async def test_a_lone_arm_or_a_tiny_budget_still_gets_a_score(selector, scores, best):
    player, _ = bandit(scores)
    assert (await getattr(player, selector)(1))[0] == best
    assert player.mean(best) == pytest.approx(scores[best])


def test_ampo_orders_patterns_by_importance():
    reply = (
        '<pattern importance="2">a</pattern><pattern>b</pattern><pattern importance=10>c</pattern>'
        '<pattern importance="9">echo</pattern><pattern importance="2">d</pattern><pattern>a</pattern>'
    )
    assert by_importance(reply, "pattern", "echo".__eq__) == ["c", "a", "d", "b"]
    assert by_importance("No tags.", "pattern", "echo".__eq__) == ["No tags."]


def tree(rewards, depth_limit=8, min_depth=2, exploration=2.5):
    """A state's children are the names that are one letter longer."""
    expanded = []

    async def expand(state):
        expanded.append(state)
        return [(name, reward) for name, reward in rewards.items() if name and name[:-1] == state]

    return Tree(Node("", rewards[""]), expand, depth_limit, min_depth, exploration), expanded


async def ends(search, iterations):
    for _ in range(iterations):
        await search.iterate()
    return [path[-1].state for path in search.paths]


async def test_tree_search_selects_by_upper_bound_and_backs_up_sums():
    # After two paths through a, its value is 1.3 and its bound 1.3 + 2.5 sqrt(ln 3 / 2) = 3.153, against
    # b's .5 + 2.5 sqrt(ln 3) = 3.120. Then a's value is 1.233 and its bound 2.933, against b's 3.444.
    rewards = {"": 0.4, "a": 0.6, "b": 0.5, "aa": 0.7, "ab": 0.5, "ba": 0.9}
    search, expanded = tree(rewards, depth_limit=2)
    assert await ends(search, 4) == ["aa", "aa", "ab", "ba"]
    assert expanded == ["", "a", "b"]
    assert search.root.returns == pytest.approx([1.7, 1.7, 1.5, 1.8])
    assert search.root.children[0].returns == pytest.approx([1.3, 1.3, 1.1])
    assert search.result().state == "ba"


async def test_a_simulation_stops_at_a_record_below_the_least_depth_and_goes_on_later():
    search, expanded = tree({"": 0.1, "a": 0.2, "aa": 0.3, "aaa": 0.4, "aaaa": 0.4, "aaaaa": 0.5})
    assert await ends(search, 1) == ["aaa"] and expanded == ["", "a", "aa"]
    assert await ends(search, 1) == ["aaa", "aaaaa"]


@pytest.mark.parametrize(("reward", "end"), [(0.59, "aaa"), (0.6, "aaaa")])
async def test_a_deep_node_below_the_mean_of_root_and_parent_is_terminal(reward, end):
    search, expanded = tree({"": 0.4, "a": 0.1, "aa": 0.8, "aaa": reward, "aaaa": 0.5})
    assert await ends(search, 2) == [end, end]
    assert len(expanded) == len(set(expanded))


async def test_the_result_comes_from_the_best_path_rather_than_the_best_node():
    search, _ = tree({"": 0.5, "a": 0.6, "b": 0.1, "aa": 0.6, "ba": 0.9}, depth_limit=2, exploration=100)
    assert "ba" in await ends(search, 4)
    assert search.result().state == "a"
