site_name: official_inputs
site_dir: build/site

theme:
  font: false  # It would be fetched from Google.
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: ["manual.links:PageLinks"]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              # A config's other fields are Model Garden's. tests/docs/test_reference.py checks the names.
              warn_unknown_params: false
            filters: ["!^_", "^__call__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_root_toc_entry: false
            show_source: false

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
          - guides/read-from-a-bucket.md
          - guides/prepare-on-many-machines.md
          - guides/split-without-leaks.md
          - guides/find-bad-data.md
      - Choose a task:
          - guides/detect-objects.md
          - guides/segment-images.md
          - guides/read-tables.md
          - guides/classify-text.md
          - guides/translate-text.md
          - guides/train-a-language-model.md
          - guides/read-sequences.md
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
          - guides/save-a-pipeline.md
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
      - reference/converters.md
      - reference/garden.md
  - How it works:
      - promises.md
      - order.md
      - performance.md
      - model-garden.md
      - formats.md
      - architecture.md
      - glossary.md
