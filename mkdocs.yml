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
  - Jobs:
      - denoise.md
      - components.md
      - gaps.md
      - map.md
      - forecast.md
  - Reference:
      - limits.md
      - command-line.md
      - files.md
      - scale.md
      - model-file.md
      - api.md
      - benchmarks.md
      - contributing.md
  - Methods:
      - tensor-train-method.md
      - cp-method.md
      - functional-method.md
      - methods.md
      - papers.md
