"""Any world with some bits of memory. A state is the world's own, and the bits."""

from rules.form import Rules


def with_memory(world, bits=1):
    def outcomes(state, action):
        own_state, memory = state
        flips, own_action = divmod(action, world.n_actions)
        for outcome in world.outcomes(own_state, own_action):
            yield outcome._replace(state=(outcome.state, memory ^ flips))

    def observe(state):
        own_state, memory = state
        return world.observe(own_state) + world.n_states * memory

    start = {(state, 0): p for state, p in world.start.items()}
    return Rules(world.n_states * 2**bits, world.n_actions * 2**bits, start, outcomes, observe)
