"""The cliff as people run it today: one learner at a time, on one core, with Gymnasium or with MushroomRL.

Run:  python libraries.py gymnasium|mushroom STEPS
Prints steps per second and the mean reward, over STEPS / 20 episodes.
"""

import sys
import time

import numpy as np

ALPHA, EPSILON = 0.1, 0.1


def gymnasium_loop(episodes):
    import gymnasium

    world, random, q = gymnasium.make("CliffWalking-v1"), np.random.default_rng(0), np.zeros((48, 4))
    rewards, began = [], time.perf_counter()
    for _ in range(episodes):
        state, terminated = world.reset()[0], False
        while not terminated:
            eligible = np.flatnonzero((q[state] == q[state].max()) | (random.random() < EPSILON))
            action = eligible[random.integers(eligible.size)]
            after, reward, terminated, *_ = world.step(action)
            q[state, action] += ALPHA * (reward + q[after].max() - q[state, action])
            state = after
            rewards.append(reward)
    return rewards, time.perf_counter() - began


def mushroom_loop(episodes):
    from mushroom_rl.algorithms.value import QLearning
    from mushroom_rl.core import Core
    from mushroom_rl.environments import FiniteMDP
    from mushroom_rl.policy import EpsGreedy
    from mushroom_rl.utils.parameters import Parameter

    p, r = np.zeros((48, 4, 48)), np.zeros((48, 4, 48))  # the goal's rows stay empty, which is how it marks an end
    for state in range(37):
        for action, (down, right) in enumerate([(-1, 0), (0, 1), (1, 0), (0, -1)]):
            after = np.clip(state // 12 + down, 0, 3) * 12 + np.clip(state % 12 + right, 0, 11)
            after, reward = (36, -100) if 36 < after < 47 else (after, -1)
            p[state, action, after], r[state, action, after] = 1, reward
    world, rewards = FiniteMDP(p, r, np.eye(48)[36], gamma=1.0), []
    agent = QLearning(world.info, EpsGreedy(Parameter(EPSILON)), Parameter(ALPHA))
    core = Core(agent, world, callbacks_fit=[lambda steps: rewards.append(steps[0][2])])
    np.random.seed(0)
    began = time.perf_counter()
    core.learn(n_episodes=episodes, n_steps_per_fit=1, quiet=True)
    return rewards, time.perf_counter() - began


if __name__ == "__main__":
    rewards, seconds = {"gymnasium": gymnasium_loop, "mushroom": mushroom_loop}[sys.argv[1]](int(sys.argv[2]) // 20)
    print(f"{len(rewards) / seconds:.0f} {np.mean(rewards):.4f}")
