# The hooks run the tools of the active environment, as CI does.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --force-exclude
        language: unsupported
        types_or: [python, jupyter]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: unsupported
        types_or: [python, jupyter]
      - id: mypy
        name: mypy
        entry: mypy
        language: unsupported
        types: [python]
        pass_filenames: false
