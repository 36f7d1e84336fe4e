"""Run the demos, and copy the figures that the manual shows to docs/figures."""

import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

FIGURE_DIRECTORY = Path(__file__).parents[1] / "figures"
MAX_WIDTH_PIXELS = 1200
#: The figures of each demo's output directory that the manual shows.
DEMO_FIGURES = {
    "ahc": ["figures/ratios.png"],
    "pwc": ["figures/forest.png"],
    "trajectories": ["figures/burden.png"],
    "registry": ["figures/class_hazards.png"],
    "study": ["profile/figures/hazards.png", "north-gwas/figures/manhattan.png"],
}


def main():
    """Write each figure at screen resolution, with a palette of 256 colours."""
    FIGURE_DIRECTORY.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for demo, figure_paths in DEMO_FIGURES.items():
            output_directory = Path(temporary_directory, demo)
            arguments = ["demo", demo, "--quiet", "--out", output_directory]
            subprocess.run([sys.executable, "-m", "multimorb", *arguments], check=True)
            for figure_path in figure_paths:
                with Image.open(output_directory / figure_path) as image:
                    image.thumbnail((MAX_WIDTH_PIXELS, image.height))
                    target = FIGURE_DIRECTORY / Path(figure_path).name
                    image.convert("RGB").quantize().save(target, optimize=True)


if __name__ == "__main__":
    main()
