site_name: nonlin
site_dir: build/site
use_directory_urls: false  # so that the site opens from the disk, with no server
strict: true
hooks: [tools/manual.py]

theme:
  name: readthedocs
  navigation_depth: 3

markdown_extensions:
  - toc: {permalink: true}

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

nav:
  - Overview: index.md
  - tutorial.md
  - Functions:
      - activations.md
      - your-own.md
      - softmax.md
      - blocks.md
      - gallery.md
  - Libraries and devices:
      - pytorch.md
      - arrays.md
      - gpu.md
      - platforms.md
      - export.md
  - Networks:
      - training-tables.md
      - networks.md
      - tables.md
      - layers.md
      - network-kernel.md
      - scikit-learn.md
      - placement.md
      - deployment.md
  - Measurements:
      - performance.md
      - accuracy.md
      - accuracy-derivatives.md
  - Reference:
      - reference/nonlin.md
      - reference/nonlin.torch.md
      - reference/nonlin.net.md
      - reference/nonlin.sklearn.md
      - cli.md
      - architecture.md
