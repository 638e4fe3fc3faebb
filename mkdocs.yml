site_name: duti
use_directory_urls: false # so that the site opens from disk

theme:
  font: false # no request to a font server
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # Besides private names, those that only duti's other packages call.
            filters: ["!^(_|build_|compute_|create_|select_|is_evaluation|extra_tables|review_findings)"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Your data: [walkthrough.md, model-labels.md, images.md, tokens.md, votes.md, tags.md]
  - Your job: [explain.md, scan.md, splits.md, teams.md]
  - Checking and fixing: [trusted.md, review.md, sheets.md, audit.md, apply.md, rules.md]
  - Input: [files.md, shards.md, hugging-face.md, databases.md, dask.md, integrations.md]
  - Interfaces: [commands.md, reference.md]
  - Methods: [detector.md, paper.md, benchmarks.md, contributing.md]
