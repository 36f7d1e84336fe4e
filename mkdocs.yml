site_name: multimorb
site_description: Mendelian randomisation, and clusters of genetic variants and of people
strict: true
use_directory_urls: false
exclude_docs: tools/
hooks: [docs/tools/hooks.py]
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [pygments.css, style.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.arithmatex:
      generic: true
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # As on GitHub.

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            show_root_heading: true
            show_source: false
            separate_signature: true
            show_bases: false

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/mr-ahc.md
      - tutorials/pwc-mr.md
      - tutorials/trajectories.md
      - tutorials/registry.md
      - tutorials/study.md
  - Methods:
      - methods/harmonisation.md
      - methods/sample-overlap.md
      - methods/two-sample-mr.md
      - methods/mr-ahc.md
      - methods/pwc-mr.md
      - methods/multivariable-mr.md
      - methods/follow-up.md
      - methods/entry-and-death.md
      - methods/trajectories.md
      - methods/latent-classes.md
      - methods/cluster-profiles.md
      - methods/prediction.md
      - methods/sites.md
      - methods/network-sampler.md
      - methods/genetics.md
      - methods/heritability-and-scores.md
      - methods/genes.md
  - Files:
      - files/tables.md
      - files/gwas.md
      - files/effects.md
      - files/cohorts.md
      - files/codes.md
      - files/genotypes.md
      - files/genes.md
      - files/output.md
      - files/limits.md
  - Guides:
      - from-r.md
      - disclosure.md
      - dask.md
      - benchmarks.md
      - mr-accuracy.md
      - trajectory-accuracy.md
      - architecture.md
  - Commands:
      - commands.md
  - API:
      - api.md
