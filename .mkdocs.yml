# The manual as a site: zensical serve -f .mkdocs.yml
site_name: queueops
site_dir: dist/manual
use_directory_urls: false

theme:
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - { name: mermaid, class: mermaid, format: !!python/name:pymdownx.superfences.fence_code_format "" }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false }
            heading_level: 3
            members_order: source
            show_attribute_values: false
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Start: [tutorial.md, tasks.md, django-tasks.md, testing.md, celery.md, migrating.md]
  - Guides: [recipes.md, mail.md, progress.md, failures.md, schedules.md, flow-control.md, tenants.md, incidents.md, workflows.md, backfills.md, middleware.md]
  - Operate: [deployment.md, dashboard.md, monitoring.md, secrets.md, runbook.md, troubleshooting.md, standalone.md]
  - Reference: [api.md, settings.md, cli.md, changelog.md]
  - Inside: [architecture.md, crashes.md, guarantees.md, performance.md, contributing.md]
