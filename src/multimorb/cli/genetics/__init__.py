"""The `genetics` commands."""

from cyclopts import App

from multimorb.cli.discovery import register_commands

app = App(
    name="genetics",
    help="GWAS, loci, heritability, genetic correlation, polygenic scores, clumping and LD.",
)
register_commands(app, "genetics")
