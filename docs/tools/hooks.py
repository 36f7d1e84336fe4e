"""MkDocs hooks: reference pages for the commands and the API, and equations as MathML."""

import html
import re
from functools import reduce
from operator import getitem

from latex2mathml.converter import convert
from mkdocs.structure.files import File
from pygments.formatters import HtmlFormatter

import multimorb as mm
from multimorb.cli import app

PACKAGES = [
    mm,
    mm.mr,
    mm.trajectories,
    mm.cohort,
    mm.genetics,
    mm.biology,
    mm.simulate,
    mm.numerics,
]
EQUATION_PATTERN = re.compile(
    r'<(?P<tag>span|div) class="arithmatex">\\[(\[](?P<latex>.*?)\\[)\]]</(?P=tag)>', re.DOTALL
)


def iter_commands(group, prefix=()):
    """Yield the words of each command under the cyclopts app `group`."""
    for name in group:
        if name.startswith("-"):
            continue
        if group[name].default_command:
            yield (*prefix, name)
        else:
            yield from iter_commands(group[name], (*prefix, name))


def build_command_pages():
    """Return the path and the source of each command's page, by title."""
    pages = {}
    for words in sorted(iter_commands(app)):
        title = " ".join(words)
        command = reduce(getitem, words, app)
        # On its own, a command does not inherit the setting that disables --no-* flags.
        command.default_parameter = app.default_parameter
        _, _, body = command.generate_docs(usage_name=f"multimorb {title}").partition("\n")
        source = f"# multimorb {title}\n{body}"
        pages[title] = (f"commands/{'-'.join(words)}.md", source)
    return pages


def build_api_pages():
    """Return the path and the source of each package's page, by title."""
    pages = {}
    for package in PACKAGES:
        title = package.__name__.replace("multimorb", "mm")
        names = [name for name in package.__all__ if callable(getattr(package, name))]
        functions_first = sorted(names, key=lambda name: (name[0].isupper(), name))
        directives = "".join(f"::: {package.__name__}.{name}\n\n" for name in functions_first)
        pages[title] = (f"api/{title}.md", f"# {title}\n\n{directives}")
    return pages


def on_files(files, config):
    """Add the reference pages to the site, and to the navigation under their overview pages."""
    for entry in config.nav:
        for section, build_pages in ("Commands", build_command_pages), ("API", build_api_pages):
            if section not in entry:
                continue
            for title, (path, source) in build_pages().items():
                files.append(File.generated(config, path, content=source))
                entry[section].append({title: path})
    stylesheet = HtmlFormatter().get_style_defs(".highlight")
    files.append(File.generated(config, "pygments.css", content=stylesheet))
    return files


def on_page_content(content, **_):
    """Typeset equations at build time, so that the site needs no script and works offline."""

    def convert_equation(match):
        display = "block" if match["tag"] == "div" else "inline"
        return convert(html.unescape(match["latex"]), display=display)

    return EQUATION_PATTERN.sub(convert_equation, content)
