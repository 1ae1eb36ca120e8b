site_name: forecast_recal
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Getting started: index.md
  - Weather forecasts: weather.md
  - Demand forecasts: demand.md
  - Preparing data: data.md
  - Choosing a method: choosing.md
  - The maths: method.md
  - Verification: verification.md
  - Daily operation: operation.md
  - Warnings: warnings.md
  - Scaling out: scaling.md
  - Commands: commands.md
  - API: api.md
  - Model format: model-format.md
  - Results: results.md
  - Speed and memory: performance.md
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
