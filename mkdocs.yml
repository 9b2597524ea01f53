site_name: jaxcop
site_description: Fast, differentiable vine copulas on JAX
strict: true
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: |
  /examples/
  /tests/
  /LICENSE.md
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
extra_css: [site.css]
markdown_extensions: [tables, pymdownx.superfences, {pymdownx.highlight: {noclasses: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
            docstring_options: {warn_missing_types: false}
nav:
  - index.md
  - start.md
  - Work:
      - tables.md
      - margins.md
      - vines.md
      - pairs.md
      - execution.md
      - large.md
      - inference.md
      - gradients.md
      - scenarios.md
      - specify.md
      - checks.md
  - Notebooks:
      - notebooks/first_model.md
      - notebooks/large_vine.md
      - notebooks/network.md
  - Reference:
      - conventions.md
      - precision.md
      - performance.md
      - files.md
      - migrating.md
      - architecture.md
      - reference.md
      - CHANGELOG.md
