"""Render the figures of a report in worker processes. Matplotlib gains nothing from threads.

The pool is joblib's loky. A `ProcessPoolExecutor` must either fork, which is unsafe once JAX has started threads, or
import the user's `__main__` again in each worker, which would rerun a script that has no `if __name__` guard.
"""

import gc
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Executor, Future, wait

from joblib.externals.loky import cpu_count, get_reusable_executor

from jaxinv.report import canvas
from jaxinv.report.canvas import Figure, Plot
from jaxinv.report.rendering import RenderedFigure, pause_garbage_collection, render_figure

_MIN_FIGURES_PER_WORKER = 8  # amortises the start of a process
_MAX_PENDING_PER_WORKER = 3
_WORKER_GC_THRESHOLD = 100_000  # allocations; at the default, collections dominate the unpickling of a figure

PendingRenderings = dict[str, Future[RenderedFigure]]


def start_rendering(plots: Iterable[tuple[str, Plot]]) -> PendingRenderings:
    """Keep one worker rendering figures while this process computes the tables behind later `plots`.

    Returns:
        The figures that were submitted, by name, for `render_plots`. It renders the others.
    """
    submitted = PendingRenderings()
    if cpu_count() == 1:
        return submitted
    executor = _get_executor(1)
    executor.submit(canvas.format_label, "")  # imports matplotlib in the worker before the first figure arrives
    unsubmitted = deque[tuple[str, Plot]]()
    for named_plot in plots:
        unsubmitted.append(named_plot)
        while unsubmitted and _count_pending(submitted) < _MAX_PENDING_PER_WORKER:
            name, plot = unsubmitted.popleft()
            submitted[name] = executor.submit(render_figure, _draw_figure(plot))
    return submitted


def render_plots(plots: dict[str, Plot], started: PendingRenderings) -> dict[str, RenderedFigure]:
    """Submit figures to workers while their queue has capacity, and render the rest in this process."""
    submitted = dict(started)
    remaining = [name for name in plots if name not in submitted]
    worker_count = min(cpu_count() - 1, len(plots) // _MIN_FIGURES_PER_WORKER)
    if worker_count > 1:  # loky warns if an executor with pending tasks is resized
        wait(submitted.values())
    rendered_locally = dict[str, RenderedFigure]()
    for index, name in enumerate(remaining):
        figure = _draw_figure(plots[name])
        # The queue shortens towards the end, so that all processes finish at about the same time.
        capacity = worker_count * min(_MAX_PENDING_PER_WORKER, len(remaining) - index)
        if _count_pending(submitted) < capacity:
            submitted[name] = _get_executor(worker_count).submit(render_figure, figure)
        else:
            rendered_locally[name] = render_figure(figure)
    return {name: rendered_locally.get(name) or submitted[name].result() for name in plots}


def _get_executor(worker_count: int) -> Executor:
    return get_reusable_executor(worker_count, initializer=gc.set_threshold, initargs=(_WORKER_GC_THRESHOLD,))


def _draw_figure(plot: Plot) -> Figure:
    with pause_garbage_collection():
        return plot.draw()


def _count_pending(submitted: PendingRenderings) -> int:
    return sum(not future.done() for future in submitted.values())
