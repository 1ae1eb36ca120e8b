site_name: forecast_recal
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Getting started: index.md
  - Paths:
      - Weather forecasts: weather.md
      - Demand forecasts: demand.md
      - A daily job: operation.md
  - Reference:
      - Preparing data: data.md
      - Choosing options: choosing.md
      - Verification: verification.md
      - Right, refused or flagged: warnings.md
      - Speed and large data: performance.md
      - Commands: commands.md
      - API: api.md
      - Model format: model-format.md
      - Upgrading: upgrading.md
  - Background:
      - How it works: method.md
      - Results: results.md
      - Architecture: architecture.md
markdown_extensions:
  - mkdocs-click
validation:
  links:
    anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members_order: source
            filters: ["!^_"]
