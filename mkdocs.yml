site_name: bayestensor
site_description: Compact models of noisy multi-way data, with error bars and nothing to tune
strict: true
exclude_docs: "*.py"

theme:
  name: readthedocs
  highlightjs: false

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options:
              warn_unknown_params: false
              warnings: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]

nav:
  - index.md
  - Worked cases:
      - cases/fluorescence.md
      - cases/stations.md
      - cases/field.md
  - Arrays:
      - tensor-train.md
      - components.md
      - labels.md
      - noise.md
      - gaps.md
      - new-slices.md
      - gibbs.md
      - trains.md
      - scaling.md
  - Tables:
      - functional.md
      - targets.md
      - forecasts.md
      - large-tables.md
  - Files and pictures:
      - command-line.md
      - files.md
      - plots.md
  - How it works:
      - tensor-train-method.md
      - cp-method.md
      - functional-method.md
      - tensor-train-paper.md
      - functional-paper.md
  - Reference:
      - api.md
      - model-file.md
      - limits.md
      - benchmarks.md
      - contributing.md
