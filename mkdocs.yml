site_name: mla_gym
site_description: Unity ML-Agents scenes as Gymnasium and PettingZoo environments, and a trainer
site_dir: build/site
strict: true
use_directory_urls: false
theme:
  name: material
  font: false  # the pages load nothing from other hosts
  features: [navigation.sections, content.code.copy]
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 2}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/assembled]  # where `make docs` puts wrappers/ inside the package
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Home: index.md
  - Start:
      - tutorial.md
      - glossary.md
      - migrating.md
  - Train:
      - training.md
      - findings.md
      - changing.md
      - choosing.md
      - shipping.md
      - imitation.md
      - extending.md
      - config.md
      - run-folder.md
      - cli.md
      - policies.md
  - Use as an environment:
      - connecting.md
      - semantics.md
      - multi-agent.md
      - clients.md
      - scaling.md
      - recordings.md
      - scenes.md
  - Look up:
      - troubleshooting.md
      - performance.md
      - architecture.md
  - API reference:
      - reference/environments.md
      - reference/low-level.md
      - reference/training.md
      - reference/policies.md
      - reference/libraries.md
      - reference/wrappers.md
      - reference/scenes.md
