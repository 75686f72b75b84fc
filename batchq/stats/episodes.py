"""The return and the length of a run's episodes, with the episode that its budget left unfinished."""

from typing import NamedTuple

import numpy as np

from batchq.stats.windows import Windows


class Episodes(NamedTuple):
    """Totals for each run, over the whole of it or over the selected windows."""

    count: np.ndarray  # type: ignore[assignment]
    """Of the episodes that ended, as are `returns` and `lengths`."""
    returns: np.ndarray
    lengths: np.ndarray
    earned: np.ndarray
    """In all steps, those of the unfinished episode included."""
    steps: np.ndarray

    @classmethod
    def of(cls, windows: Windows) -> "Episodes":
        counts = windows.episodes()
        count = counts.sum(axis=1)
        returns, lengths = (np.nansum(counts * windows.rows(x), axis=1) for x in ("episode_return", "episode_length"))
        if windows.all_selected:
            return cls._of_whole_runs(windows, count, returns, lengths)
        steps = windows.steps()
        earned = np.where(windows.reached(), (steps * windows.rows("reward")).sum(axis=1), np.nan)
        return cls(count, returns, lengths, earned, steps.sum(axis=1))

    @classmethod
    def _of_whole_runs(
        cls, windows: Windows, count: np.ndarray, returns: np.ndarray, lengths: np.ndarray
    ) -> "Episodes":
        episodes, steps, rate = (windows.rows(x)[:, 0] for x in ("episodes_run", "steps_run", "mean_reward"))
        earned = rate * steps
        if not windows.reach_the_end:  # episodes after the last window are taken to be no longer than those before
            with np.errstate(divide="ignore", invalid="ignore"):
                share = np.fmin((episodes - count).clip(0) * (lengths / count) / (steps - lengths), episodes > count)
            if budget := windows.budget_of_episodes:
                share = np.where(episodes == budget, 1, share)
            returns, lengths = returns + share * (earned - returns), lengths + share * (steps - lengths)
        elif (miscounted := count != episodes).any():  # as estimated counts may be
            steps_of_ended = np.clip(lengths[:, None] - windows.starts, 0, windows.widths)
            returns = np.where(miscounted, (steps_of_ended * windows.rows("reward")).sum(axis=1), returns)
        return cls(episodes, returns, lengths, earned, steps)

    def mean_length(self) -> np.ndarray:
        """The unfinished episode counts once it has outlasted the mean, since from there it can only add to it."""
        with np.errstate(divide="ignore", invalid="ignore"):
            length = np.fmax(self.lengths / self.count, self.steps / (self.count + 1))
        return np.where(np.isnan(self.earned), np.nan, length)

    def mean_return(self) -> np.ndarray:
        """That of the episodes that ended, unless the unfinished one has outlasted their mean.

        Then the run may be stuck, and the lower of two scores applies: with it as one more episode, and with it as
        the many episodes that would have fitted into its steps. It raises a score only if it is most of the run and
        is gaining, as where the aim is to survive.
        """
        last_steps, last_earned = self.steps - self.lengths, self.earned - self.returns
        with np.errstate(divide="ignore", invalid="ignore"):
            ended, usual_length = self.returns / self.count, self.lengths / self.count
            as_one = self.earned / (self.count + 1)
            as_many = self.earned / (self.count + last_steps / usual_length)
        thriving = (last_steps > self.lengths) & (last_earned > np.maximum(ended, 0))
        cases = [np.isnan(self.earned) | (self.count == 0) | thriving, last_steps > usual_length]
        return np.select(cases, [as_one, np.minimum.reduce([ended, as_one, as_many])], ended)


def filled(windows: Windows, name: str) -> np.ndarray:
    """The curve `episode_return` or `episode_length`, with a value in the windows in which no episode ended.

    Such a window repeats the latest value, and those before the first ending show the first. A last episode that is
    unfinished, and has outlasted the latest, shows what it has come to by then.
    """
    values, lengths = windows.rows(name), windows.rows("episode_length")
    if windows.unit == "episode":
        return values
    index, ended, run = np.arange(values.shape[1]), lengths > 0, np.arange(len(values))[:, None]
    latest = np.maximum.accumulate(np.where(ended, index, ended.argmax(axis=1, keepdims=True)), axis=1)
    last = latest[:, -1:]

    reward = windows.rows("reward")
    trailing = ((index > last) | ~ended.any(axis=1, keepdims=True)) & ~np.isnan(reward)
    steps = (trailing * windows.widths).cumsum(axis=1)
    so_far = steps if name == "episode_length" else np.where(trailing, windows.widths * reward, 0).cumsum(axis=1)
    curves = np.where(trailing & (steps > lengths[run, last]), so_far, values[run, latest])
    curves = np.where(ended.any(axis=1, keepdims=True), curves, so_far[:, -1:])
    return np.where(np.isnan(reward), np.nan, curves)
