"""Worlds from arrays, as toolboxes hold them."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import batchq as bq
from batchq.learners import QLearning
from batchq.worlds import from_arrays

FOREST = np.array([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3])  # pymdptoolbox's, by action
WOOD = np.array([[0.0, 0], [0, 1], [4, 2]])


def test_every_form_gives_the_same_world():
    sas, each = FOREST.swapaxes(0, 1), np.repeat(WOOD[..., None], 3, axis=2)
    forest, order = from_arrays(FOREST, WOOD), [5, 0, 3, 2, 1, 4]
    assert_allclose(bq.solve(forest, 0.9).v, [26.244, 29.484, 33.484])
    objects = np.empty(2, object)
    objects[:] = list(FOREST)
    pairs = dict(zip(("s_indices", "a_indices"), np.divmod(order, 2), strict=True))
    forms = [
        from_arrays(sas, each),
        from_arrays(sas.swapaxes(1, 2), each.swapaxes(1, 2)),
        from_arrays(objects, WOOD.T),
        from_arrays(sparse.csr_array(sas.reshape(6, 3)), sparse.csr_matrix(WOOD), "sas"),
        from_arrays(FOREST.reshape(6, 3), WOOD.T.ravel(), "ass"),
        from_arrays(list(map(sparse.csr_matrix, FOREST)), list(map(sparse.lil_matrix, each.swapaxes(0, 1)))),
        from_arrays(sparse.coo_array(sas), sparse.coo_array(each)),
        from_arrays(sparse.csr_matrix(sas.reshape(6, 3)[order]), WOOD.ravel()[order], **pairs),
    ]
    assert [form == forest for form in forms] == [True] * len(forms)
    masks = [[2], {2}, 2, [0, 0, 1], sparse.csr_array([[0, 0, 1]]), [False, False, True]]
    assert len({repr(vars(from_arrays(sas, WOOD, terminal=mask))) for mask in masks}) == 1
    assert from_arrays(sas, [1, 2, 3]) == from_arrays(sas, [[1, 1], [2, 2], [3, 3]])


@pytest.mark.parametrize(("layout", "axes"), [("sas", (0, 1, 2)), ("ass", (1, 0, 2)), ("ssa", (0, 2, 1))])
def test_with_as_many_actions_as_states_the_layout_decides(layout, axes):
    random = np.random.default_rng(0)
    p, r, v = random.dirichlet(np.ones(4), (4, 4)), random.normal(size=(4, 4, 4)), np.zeros(4)
    for _ in range(100):
        v = (p * (r + 0.5 * v)).sum(axis=2).max(axis=1)
    assert_allclose(bq.solve(from_arrays(p.transpose(axes), r.transpose(axes), layout), 0.5).v, v)
    with pytest.raises(bq.BatchqError, match="needs a layout"):
        from_arrays(p.transpose(axes), r.transpose(axes))


def four_by_three():
    """Russell and Norvig's grid, from the bottom left. Its wall and its two exits have no moves."""
    p, moves = np.zeros((12, 4, 12)), [(0, 1), (1, 0), (0, -1), (-1, 0)]
    for state in set(range(12)) - {5, 7, 11}:
        for action in range(4):
            for turn, chance in ((0, 0.8), (1, 0.1), (3, 0.1)):
                x, y = np.add((state % 4, state // 4), moves[(action + turn) % 4])
                is_free = 0 <= x < 4 and 0 <= y < 3 and (x, y) != (1, 1)
                p[state, action, x + 4 * y if is_free else state] += chance
    return p, np.where(np.arange(12) == 11, 1, np.where(np.arange(12) == 7, -1, -0.04))


def test_a_terminal_state_s_reward_is_paid_and_discounted():
    p, r = four_by_three()
    looped = p.copy()
    looped[[7, 11], :, [7, 11]] = 1
    for world in (from_arrays(p, r), from_arrays(looped, np.tile(r[:, None], 4), terminal=[7, 11])):
        published = [0.705, 0.655, 0.611, 0.388, 0.762, 0.660, -1, 0.812, 0.868, 0.918, 1]  # 3rd edition, Figure 17.3
        assert np.delete(bq.solve(world, 1).v, 5).round(3).tolist() == published
    v = np.zeros(12)
    for _ in range(100):
        v = r + 0.5 * (p @ v).max(axis=1)
    assert_allclose(bq.solve(from_arrays(p, r), 0.5).v, v)


def test_an_ending_s_row_of_rewards_is_its_own_unless_it_repeats_the_cost_of_a_step():
    p = np.eye(3)[[[1, 0], [2, 0], [2, 2]]]
    for rewards, values in (
        (-1, [-2, -1, 0]),
        ([[-1, -2], [-1, -1], [-1, -1]], [-2, -1, 0]),
        ([[-1, -2], [-1, -1], [9, 9]], [7, 8, 9]),
    ):
        assert bq.solve(from_arrays(p, rewards, terminal=[2]), 1).v.tolist() == values


def test_with_no_start_every_state_is_solved_and_an_absorbing_state_ends():
    p = np.eye(3)[[[0, 0], [0, 0], [1, 0]]]
    world = from_arrays(p, [[0, 0], [1, 5], [1, 2]])
    assert bq.solve(world, 1).v.tolist() == [0, 5, 6] and bq.evaluate(world, [0, 0, 0]).v.tolist() == [0, 1, 2]
    assert np.isnan(bq.solve(from_arrays(p, [[0, 0], [1, 5], [1, 2]], start=1), 1).v[2])
    result = bq.sweep(world, QLearning(alpha=1, epsilon=1), seeds=2, steps=100, record=["q_error"])
    assert (result.episodes_run == 100).all() and (result.q_error.isel(step=-1) == 0).all()


def test_minus_infinity_forbids_an_action():
    """QuantEcon's example from Puterman, whose values at 0.95 are -60/7 and -20."""
    dense = from_arrays([[[0.5, 0.5], [0, 1]], [[0, 1], [0.5, np.nan]]], [[5, 10], [-1, -np.inf]], "sas")
    pairs = from_arrays([[0.5, 0.5], [0, 1], [0, 1]], [5, 10, -1], s_indices=[0, 0, 1], a_indices=[0, 1, 0])
    assert dense == pairs
    assert_allclose(bq.solve(dense, 0.95).v, [-60 / 7, -20])


@pytest.mark.parametrize("method", ["policy_iteration", "value_iteration", "q_value_iteration"])
@pytest.mark.slow
def test_an_avoidable_dead_end_is_worth_minus_infinity(method):
    p = np.zeros((5, 2, 5))  # 1 gambles on the pit, 2 and 3 are the pit, and 4 is the end
    p[0, 0, 1] = p[0, 1, 4] = p[2, :, 3] = p[3, :, 2] = 1
    p[1, :, [2, 4]] = 0.5

    def solved(there, back, **options):
        rewards = [[9, -3], [0, 0], [there] * 2, [back] * 2, [0, 0]]
        return bq.solve(from_arrays(p, rewards), 1, method=method, **options)

    for best in (solved(-1, 0), solved(1, -2)):
        assert best.v.tolist() == [-3, -np.inf, -np.inf, -np.inf, 0]
        assert (best.q[0].tolist(), best.policy[0], best.start_value) == ([-np.inf, -3], 1, -3)
    for unbounded in (lambda: solved(2, -1), lambda: solved(1, -1), lambda: solved(-1, 0, epsilon=0.1)):
        with pytest.raises(bq.BatchqError, match="unbounded"):
            unbounded()


def test_a_tiny_loss_is_no_tie():
    p = np.zeros((81, 3, 81))
    for capital in range(1, 80):
        for stake in range(1, min(capital, 80 - capital, 3) + 1):
            p[capital, stake - 1, [capital + stake, capital - stake]] = 0.57, 0.43
    policy = bq.solve(from_arrays(p, 0 * p + (np.arange(81) == 80)), 1).policy
    assert not policy[1:80].any(), "with a good coin, timid play is the one best policy"


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: from_arrays(FOREST, WOOD, "sas"), "Give layout='ass'"),
        (lambda: from_arrays(np.ones((2, 1, 2)), np.zeros(2)), "state 0, action 0: the probabilities sum to 2, not 1"),
        (lambda: from_arrays([[0.5, 0.49], [0, 1]], [1, 1]), "sum to 0.99"),
        (lambda: from_arrays(np.ones((2, 1, 2)) / 2, np.zeros(5)), "R must have shape"),
        (lambda: from_arrays(np.eye(2)[[0, 1, 1]], [1, 0, 2]), "s_indices and a_indices"),
        (lambda: from_arrays(np.eye(2), [1, 2], s_indices=[0, 0], a_indices=[1, 1]), "action 1 is listed twice"),
        (lambda: from_arrays(sparse.vstack(list(map(sparse.csr_array, FOREST))), WOOD), "rows needs a layout"),
        (lambda: from_arrays(FOREST, np.ma.masked_equal(WOOD, 4)), "masked array"),
        (lambda: from_arrays(np.eye(2), [1, -np.inf]), "leaves this state with none"),
        (lambda: from_arrays(np.eye(2), [1, 1], terminal=[0, 1]), "a list of states or a mask"),
    ],
)
def test_refused(make, reason):
    with pytest.raises(bq.BatchqError, match=re.escape(reason)):
        make()


def test_the_alias_tables_give_back_the_probabilities():
    p = np.random.default_rng(0).dirichlet(np.full(9, 0.3), (9, 2))
    model = bq.solve(from_arrays(p, np.zeros(9), start=p[0, 0]), 0.5).model
    assert_allclose(model.transitions.toarray().reshape(9, 2, 9), p[model.observed][..., model.observed], atol=1e-14)
    assert_allclose(model.start, p[0, 0, model.observed], atol=1e-14)


@pytest.mark.slow
def test_one_action_runs_fused():
    world, options = from_arrays([[0.5, 0.5], [1, 0]], [1, 2]), {"seeds": 3, "steps": 50}
    for learner in (QLearning(), bq.learners.DoubleQ(explore=bq.Boltzmann()), bq.learners.DynaQ(), bq.learners.TD0()):
        assert bq.sweep(world, learner, engine="fused", **options).equals(
            bq.sweep(world, learner, engine="scan", **options)
        )
