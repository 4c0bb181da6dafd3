# `make docs` builds this site into build/site.
site_name: watchbill
site_dir: build/site
strict: true
hooks: [scripts/site_links.py]
theme:
  name: material
  font: false # The theme would fetch them.
  features: [navigation.tabs, navigation.footer, search.highlight, content.code.copy]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [site/tables.css]
extra_javascript: [site/search.js]
plugins:
  - search
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub makes, so that a link works in the repository too.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/

nav:
  - Start:
      - Quick start: index.md
      - concepts.md
      - personal.md
      - troubleshooting.md
  - Tutorials:
      - tutorials/first-app.md
      - tutorials/dask.md
      - tutorials/long-job.md
      - tutorials/servers.md
      - tutorials/sweep.md
      - tutorials/other-language.md
  - Guides:
      - long-jobs.md
      - node-sets.md
      - apps.md
      - updates.md
      - health.md
      - traffic.md
      - discovery.md
      - pools.md
      - packing.md
      - laptop.md
      - logs.md
      - events.md
      - cli.md
      - python.md
      - protocol.md
      - testing.md
  - Integrations:
      - dask.md
      - ray.md
      - mars.md
      - jobmon.md
  - Operate:
      - deploying.md
      - service.md
      - clusters.md
      - away.md
      - security.md
      - monitoring.md
      - etcd.md
      - docker.md
      - upgrading.md
      - whats-new.md
      - Back ends:
          - backends/local.md
          - backends/batch.md
          - backends/slurm.md
          - backends/gridengine.md
          - backends/pbs.md
          - backends/kubernetes.md
          - backends/yarn.md
          - backends/dummy.md
  - Reference:
      - reference/app-file.md
      - reference/config.md
      - reference/cli.md
      - reference/python.md
      - reference/grpc.md
      - nodes.md
      - reference/reasons.md
      - reference/limits.md
      - reference/metrics.md
      - promises.md
      - support.md
      - performance.md
  - Contributors:
      - contributing.md
      - architecture.md
      - fault-suite.md
      - drivers.md
      - reference/benchmarks.md
