site_name: jaxinv
site_description: A JAX batch simulator for inventory control and Bayesian learning
site_dir: build/site
strict: true
validation:
  anchors: warn
  omitted_files: warn
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs

markdown_extensions:
  - pymdownx.arithmatex: { generic: true }
  - toc: { permalink: true }

extra_javascript:
  - javascripts/mathjax.js
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warnings: false }
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - Your first sweep: first-sweep.md
      - Train your own agent: training.md
      - One policy for many problems: generalists.md
      - Add a problem: new-problem.md
      - Order from your own data: own-data.md
  - How-to guides:
      - Write a spec: specs.md
      - Search adaptively: search.md
      - Use problems and policies in JAX: library.md
      - Extend jaxinv: extending.md
      - Monitor a sweep: monitoring.md
      - Run on a cluster: clusters.md
      - Run on a GPU: gpu.md
      - Read sales files: reading.md
  - Models:
      - Single item: inventory.md
      - Limits, lead times and seasons: inventory-options.md
      - Perishables: perishables.md
      - Dual sourcing: dual-sourcing.md
      - Supply networks: networks.md
      - Joint replenishment: joint-replenishment.md
      - Bayesian learning: bayes.md
  - Reference:
      - Spec keys: reference.md
      - Python API: api.md
      - Glossary: glossary.md
      - Results and statistics: results.md
      - Back ends: backends.md
      - Architecture: architecture.md
  - Measurements:
      - Findings: findings.md
      - Benchmarks: benchmarks.md
