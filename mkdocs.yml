site_name: lit_rl
site_description: Reinforcement learning on PyTorch Lightning
site_dir: build/site
use_directory_urls: false  # so that the site also opens from disk
strict: true
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]
extra_css: [site.css]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/typed]
          options:
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            merge_init_into_class: true
            separate_signature: true
            heading_level: 2
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/first-agent.md
      - tutorials/own-environment.md
      - tutorials/own-game.md
      - tutorials/robot.md
  - Agents:
      - agents.md
      - agents/q-learning.md
      - agents/coarse-to-fine.md
      - agents/actor-critic.md
      - agents/ppo.md
      - agents/pqn.md
      - agents/offline.md
      - agents/search.md
      - agents/teams.md
      - agents/communication.md
      - agents/ic3net.md
      - defaults.md
      - memory.md
      - networks.md
  - Tasks and data:
      - environments.md
      - games.md
      - multi-agent.md
      - datasets.md
      - cameras.md
      - validation.md
      - robots.md
  - Running:
      - configuration.md
      - runs.md
      - actors.md
      - tracking.md
      - diagnostics.md
      - experiments.md
      - statistics.md
      - export.md
  - From Python:
      - lightning.md
      - own-agent.md
      - from-sb3.md
  - Measurements:
      - results.md
      - performance.md
  - Reference:
      - reference/agents.md
      - reference/data.md
      - reference/parts.md
      - reference/callbacks.md
      - reference/envs.md
      - reference/networks.md
      - reference/functional.md
  - The project:
      - architecture.md
      - contributing.md
      - changelog.md
