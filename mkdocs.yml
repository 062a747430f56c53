site_name: official_inputs
site_dir: build/site
hooks: [manual/hooks.py]

# A dead link or anchor, or a page that is not in the nav, fails the build.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # It would be fetched from Google.
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Set up:
          - guides/install.md
      - Bring your data:
          - guides/read-images.md
          - guides/read-records.md
          - guides/use-python.md
          - guides/convert-data.md
          - guides/read-parquet-and-jsonl.md
          - guides/read-webdataset.md
          - guides/write-your-own-records.md
          - guides/read-from-a-bucket.md
          - guides/prepare-on-many-machines.md
          - guides/split-without-leaks.md
          - guides/check-and-preview.md
          - guides/find-a-bad-record.md
      - Choose a task:
          - guides/detect-objects.md
          - guides/segment-images.md
          - guides/read-tables.md
          - guides/classify-text.md
          - guides/translate-and-model-text.md
          - guides/train-a-language-model.md
          - guides/use-a-tokenizer.md
          - guides/read-sequences.md
          - guides/group-by-length.md
          - guides/write-a-parser.md
      - Train:
          - guides/run-experiments.md
          - guides/train-with-keras-3.md
          - guides/train-with-jax-or-pytorch.md
          - guides/train-with-lightning.md
          - guides/train-with-tf-keras-or-orbit.md
          - guides/resume-a-killed-run.md
          - guides/change-a-run.md
          - guides/make-it-faster.md
          - guides/parse-on-other-machines.md
      - Use the result:
          - guides/predict.md
          - guides/export.md
      - Move here:
          - guides/move-from-tf-data.md
          - guides/move-from-hugging-face.md
          - guides/move-from-model-garden.md
  - Reference:
      - reference/input-fn.md
      - reference/sources.md
      - reference/parsers.md
      - reference/writing.md
      - reference/frameworks.md
      - reference/commands.md
      - reference/garden.md
  - How it works:
      - promises.md
      - order.md
      - performance.md
      - model-garden.md
      - formats.md
      - architecture.md
      - glossary.md
