"""One self-contained HTML page about a result."""

import base64
import io
import itertools
import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from html import escape

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from batchq import plot, stats
from batchq.analysis import summary
from batchq.analysis.reproduce import recipe
from batchq.api.scoring import scoring_of
from batchq.plot.runs import curve_of
from batchq.stats.metrics import Metric, score_of
from batchq.stats.score import Score
from batchq.store import netcdf, stored
from batchq.store.cells import select, settings, words
from batchq.store.experiment import Experiment
from batchq.store.files import Destination

_STYLE = """
html { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff }
body { max-width: 68rem; margin: auto; padding: 1rem }
h1, p, figcaption { overflow-wrap: anywhere }
h1 { font-size: 1.6rem; margin-bottom: 0 }
h2 { font-size: 1.2rem; margin-top: 2rem }
.quiet, figcaption { color: #555; font-size: .9rem }
.verdict { background: #eef4fa; border-left: 4px solid #1f77b4; padding: .1rem 1rem }
.verdict p:first-child { font-size: 1.15rem; font-weight: 600 }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 26rem), 1fr)); gap: 1.5rem }
figure { margin: 0 }
img { width: 100% }
.scroll { overflow: auto; max-height: 36rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #e3e3e3 }
th { position: sticky; top: 0; background: #fff }
pre { background: #f4f4f4; padding: 1rem; white-space: pre-wrap; overflow-wrap: anywhere }
"""
_MOST_RECORDED, _MOST_HEAT_MAPS, _MOST_SETTINGS, _MOST_ROWS = 6, 3, 8, 500
_CURVE_BYTES, _FEWEST_SEEDS = 2**27, 100  # larger curves are drawn from fewer seeds, to spare memory


def report(
    result: xr.Dataset,
    out: str | os.PathLike,
    *,
    metric: Metric = None,
    maximize: bool | None = None,
    overwrite: bool = False,
) -> None:
    """Write the conclusion, the plots, the table of cells, and how to run the sweep again."""
    Destination(out, overwrite, netcdf.check_replaceable_by_a_view).write(
        page(result, metric, maximize).encode("utf-8")
    )


def page(result: xr.Dataset, metric: Metric = None, maximize: bool | None = None) -> str:
    experiment = Experiment.of(result.attrs)
    score = score_of(result, metric, maximize)
    title, headings, rows = summary.table(score, _MOST_ROWS, _MOST_ROWS)
    heading = f"{', '.join(experiment.learners)} on {experiment.world_name}"
    budget = f"{experiment.episodes:,} episodes" if experiment.episodes else f"{experiment.steps:,} steps"
    runs, seeds = result.mean_reward.size, result.seed.size
    versions = ", ".join(f"{name} {version}" for name, version in json.loads(result.attrs["versions"]).items())
    machine = f"Run by the {result.attrs['engine']} engine on {result.attrs['device']}, with {versions}."
    lines = [_tags("th", headings), *(_tags("td", row) for row in rows)]
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(heading)}</title>
<style>{_STYLE}</style>
<h1>{escape(heading)}</h1>
<p class="quiet">{runs:,} runs of {budget}: {runs // seeds:,} &times; {seeds:,} (cells &times; seeds).</p>
<div class="verdict">{_tags("p", summary.conclusion(score))}</div>
<h2>Plots</h2>
<div class="plots">{"".join(itertools.starmap(_figure, _plots(score)))}</div>
<h2>Cells</h2>
<p class="quiet">{escape(title)}. The interval is a bootstrap interval for the mean.</p>
<div class="scroll"><table>{"".join(f"<tr>{line}</tr>" for line in lines)}</table></div>
<h2>To reproduce it</h2>
<pre class="scroll">{escape(recipe(result))}</pre>
<p class="quiet">{escape(machine)}</p>
</html>
"""


def _tags(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _plots(score: Score) -> Iterator[tuple[str, Callable]]:
    """Each plot that suits this shape of result, with its caption."""
    result, scores, what = score.result, score.values, score.caption
    if not np.isfinite(scores).any():
        return
    for curve in dict.fromkeys([curve_of(result, score), *_recorded(result)]):
        most = max(_FEWEST_SEEDS, result.seed.size * _CURVE_BYTES // result[curve].nbytes)
        some = result.isel(seed=slice(most), missing_dims="ignore")
        which = f", over the first {some.seed.size:,} seeds" * (some.seed.size < result.seed.size)
        if np.isfinite(some[curve]).any():
            caption = f"The {scoring_of(result[curve]).long_name or curve} as learning goes on{which}."
            yield caption, partial(plot.curves, some, curve, metric=score)
    yield f"How the {what} differs from seed to seed.", partial(plot.distribution, result, score)
    if score.ranking() is None:
        return

    names = [name for name in settings(scores) if np.unique(scores[name].astype(str)).size > 1]
    if names and scores.sizes["seed"] > 1:
        shares = stats.variance(result, score)
        names = sorted(names, key=lambda name: -shares.to_series().get(name, 0))
        yield f"What the variance of the {what} comes from.", partial(plot.variance, result, score)
    for x, y in itertools.islice(itertools.combinations(names, 2), _MOST_HEAT_MAPS):
        caption = f"The mean {what} by {x} and {y}, with the rest at their best."
        yield caption, partial(plot.heatmap, result, x, y, score)
    for name in names[:_MOST_SETTINGS]:
        yield f"How much {name} matters.", partial(plot.sensitivity, result, name, score)

    if "q" in result:
        params = stats.worst(result, score, best=True)
        run = select(result, params)
        if np.isfinite(run["q"]).any() and run["q"].ndim == 2:
            caveat = "" if stored.single_world(run) else " If the world forbids actions, they are not ruled out here."
            caption = f"The final greedy policy of the best single run ({words(params)}).{caveat}"
            yield caption, partial(plot.policy, run)


def _recorded(result: xr.Dataset) -> list[str]:
    """The curves that are read from the tables, and are one number a window."""
    scalars = [name for name, curve in result.items() if curve.ndim == result["mean_reward"].ndim + 1]
    return [str(name) for name in scalars if scoring_of(result[name]).over_windows == "last"][:_MOST_RECORDED]


def _figure(text: str, draw: Callable) -> str:
    figure, image = Figure(figsize=(6, 4.6), layout="constrained"), io.BytesIO()
    draw(ax=figure.subplots())
    figure.savefig(image, format="png", dpi=140, metadata={"Software": None})
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<figure><img alt="{escape(text)}" src="{source}"><figcaption>{escape(text)}</figcaption></figure>'
