# ResNet-50 on ImageNet for 90 epochs, on a TPU. The records count classes from 1.
#
#   official-inputs train --experiment=resnet_imagenet --config_file=experiments/resnet50_imagenet_tpu.yaml \
#       --train_data='gs://BUCKET/imagenet/train-*' --validation_data='gs://BUCKET/imagenet/validation-*' \
#       --model_dir=FOLDER --tpu=NAME
runtime:
  distribution_strategy: tpu
  mixed_precision_dtype: bfloat16
task:
  model:
    num_classes: 1001
    input_size: [224, 224, 3]
  losses:
    l2_weight_decay: 0.0001
    label_smoothing: 0.1
  train_data:
    global_batch_size: 4096
    dtype: bfloat16
  validation_data:
    global_batch_size: 4096
    dtype: bfloat16
    remainder: pad  # Static shapes, and each of the 50,000 images counts once.
trainer:
  train_steps: 28080
  steps_per_loop: 312
  summary_interval: 312
  checkpoint_interval: 312
  validation_interval: 312
  validation_steps: -1
  optimizer_config:
    learning_rate:
      type: cosine
      cosine:
        initial_learning_rate: 1.6
        decay_steps: 28080
    warmup:
      type: linear
      linear:
        warmup_steps: 1560
