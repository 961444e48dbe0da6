"""Coordinate ascent creeps along valleys. Starting each sweep further along the last move speeds it up."""

from collections.abc import Callable, Iterator, Sequence

from bayestensor.foundations.typing import Array


def accelerated[State](
    state: State,
    swept: Callable[[State, list[Array] | None], State],
    means: Callable[[State], Sequence[Array]],
    bound: Callable[[State], float],
) -> Iterator[State]:
    """The state after each sweep, without end. From the third on, sweeps carry Nesterov's momentum.

    `swept(state, steps)` adds any `steps` to the `means` and sweeps once; with steps it must leave `state` as
    it was. A pushed sweep that does not raise the `bound` is replaced by a plain one, and the momentum starts
    afresh, so that the bound never falls.
    """
    moves: list[Array] = []
    streak = 0
    while True:
        before = list(means(state))
        pushed = swept(state, [move * (streak - 1) / (streak + 2) for move in moves]) if streak > 1 else None
        if pushed is not None and bound(pushed) > bound(state):
            state, streak = pushed, streak + 1
        else:
            state, streak = swept(state, None), min(streak + 1, 2)
        moves = [mean - old for mean, old in zip(means(state), before, strict=True)]
        yield state
