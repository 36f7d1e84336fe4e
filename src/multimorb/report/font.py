"""A subset of matplotlib's default font, with which a PDF is several times faster to write.

To embed a TrueType font, matplotlib parses the entire font for every file. DejaVu Sans is large.
"""

import os
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager

_FULL_FAMILY = "DejaVu Sans"
_SUBSET_FAMILY = "Multimorb Sans"
#: The subset's family, style, full and PostScript names, by OpenType name ID.
_NAME_RECORDS = {
    1: _SUBSET_FAMILY,
    2: "Regular",
    4: _SUBSET_FAMILY,
    6: "MultimorbSans",
    16: _SUBSET_FAMILY,
    17: "Regular",
}
_CODE_POINTS = [*range(0x20, 0x7F), *range(0xA0, 0x100), *map(ord, "−–…√₀₁λχ")]


@cache
def load_font_families() -> list[str]:
    """Return the subset's family, followed by the full family as a fallback for other characters.

    The subset is created in matplotlib's cache directory on first use.
    """
    file_name = f"multimorb-sans-{matplotlib.__version__}-{sum(_CODE_POINTS)}.ttf"
    path = Path(matplotlib.get_cachedir()) / file_name
    if not path.exists():
        _write_subset(path)
    font_manager.fontManager.addfont(path)
    return [_SUBSET_FAMILY, _FULL_FAMILY]


def _write_subset(path: Path) -> None:
    """Write the subset font to `path` atomically, as other processes may be writing it too."""
    from fontTools import subset

    options = subset.Options(layout_features=[], legacy_kern=True, glyph_names=True)
    options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH"]
    temporary_path = path.with_suffix(f".{os.getpid()}")
    with subset.load_font(font_manager.findfont(_FULL_FAMILY), options) as font:
        subsetter = subset.Subsetter(options)
        subsetter.populate(unicodes=_CODE_POINTS)
        subsetter.subset(font)
        for record in font["name"].names:
            record.string = _NAME_RECORDS.get(record.nameID, record.string)
        font.save(temporary_path)
    temporary_path.replace(path)
