"""Run the command line as `python -m multimorb`."""

from multimorb.cli import launch

launch()
