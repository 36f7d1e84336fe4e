"""Writing figures as PNG and PDF files, in parallel where the process can fork.

matplotlib holds the GIL, so threads would not help, and a new interpreter takes longer to start
than most reports take to render. On Linux, forked child processes therefore render a batch of
figures each. A child runs only matplotlib, and so needs no lock of the parent's other threads.
"""

import multiprocessing
import sys
import warnings
from collections.abc import Mapping, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from multimorb.base import progress
from multimorb.report.style import DPI


class _FigureTask(NamedTuple):
    """A figure, and the path of its files without the suffix."""

    figure: Figure
    stem: Path


def write_figures(figures: Mapping[str, Figure], directory: Path, n_threads: int) -> None:
    """Write `<name>.png` and `<name>.pdf` in `directory`, using at most `n_threads` processes."""
    import matplotlib.backends.backend_pdf  # noqa: F401 (imported once, before forking)

    tasks = [_FigureTask(figure, directory / name) for name, figure in figures.items()]
    n_batches = max(1, min(n_threads, len(tasks))) if _can_fork() else 1
    parent_batch, *child_batches = (
        tasks[len(tasks) * i // n_batches : len(tasks) * (i + 1) // n_batches]
        for i in range(n_batches)
    )
    children: list[BaseProcess] = []
    try:
        for batch in child_batches:
            children.append(_start_child(batch))
        with progress.track_task("Drawing figures", len(parent_batch)) as advance:
            for task in parent_batch:
                _write_figure(task.figure, task.stem)
                advance()
        for child, batch in zip(children, child_batches, strict=True):
            child.join()
            if child.exitcode:  # Repeat the batch here, so that this process raises the error.
                _write_batch(batch)
    finally:
        for child in children:
            child.kill()
            child.join()


def _can_fork() -> bool:
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def _start_child(batch: Sequence[_FigureTask]) -> BaseProcess:
    child = multiprocessing.get_context("fork").Process(target=_run_child, args=(batch,))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        child.start()
    return child


def _run_child(batch: Sequence[_FigureTask]) -> None:
    """Write `batch`. On any error, exit with status 1 and print no traceback."""
    try:
        _write_batch(batch)
    except BaseException:
        sys.exit(1)


def _write_batch(batch: Sequence[_FigureTask]) -> None:
    for task in batch:
        _write_figure(task.figure, task.stem)


def _write_figure(figure: Figure, stem: Path) -> None:
    """Compute the layout of `figure` once for both formats, and then restore its settings."""
    original_engine = figure.get_layout_engine()
    original_dpi = figure.dpi
    original_canvas = figure.canvas
    try:
        figure.set_dpi(DPI)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        image.save(f"{stem}.png", dpi=(DPI, DPI), compress_level=2)
        figure.set_layout_engine(None)
        figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
    finally:
        figure.set_layout_engine(original_engine)
        figure.set_dpi(original_dpi)
        figure.set_canvas(original_canvas)
