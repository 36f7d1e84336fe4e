"""The `trajectories` commands."""

from cyclopts import App

from multimorb.cli.discovery import register_commands

app = App(name="trajectories", help="Cluster people by their multimorbidity trajectories.")
register_commands(
    app,
    "trajectories",
    help_order=(
        "run",
        "relevance",
        "pool",
        "summarise",
        "fit",
        "assign",
        "predict",
        "profile",
        "risk_factors",
        "subsets",
    ),
)
