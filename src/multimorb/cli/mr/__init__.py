"""The `mr` commands: Mendelian randomisation."""

from cyclopts import App

from multimorb.cli.discovery import register_commands

app = App(name="mr", help="Mendelian randomisation, from GWAS files or a table of variant effects.")
register_commands(app, "mr")
