site_name: jaxrepro
strict: true
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - choosing.md
  - inference.md
  - method.md
  - models.md
  - bounded.md
  - real-releases.md
  - regression.md
  - extending.md
  - studies.md
  - gradients.md
  - planning.md
  - synthetic.md
  - plots.md
  - reporting.md
  - limits.md
  - published.md
  - performance.md
  - from-r.md
  - api.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_"]
            inherited_members: true
            show_root_heading: true
            show_source: false
