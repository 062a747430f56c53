# ResNet-50 on ImageNet for 90 epochs, on eight GPUs. The records count classes from 1.
#
#   official-inputs train --experiment=resnet_imagenet --config_file=experiments/resnet50_imagenet_gpu.yaml \
#       --train_data='data/imagenet/train-*' --validation_data='data/imagenet/validation-*' \
#       --model_dir=FOLDER
runtime:
  distribution_strategy: mirrored
  num_gpus: 8
  mixed_precision_dtype: float16
  loss_scale: dynamic
task:
  model:
    num_classes: 1001
    input_size: [224, 224, 3]
  losses:
    l2_weight_decay: 0.0001
    label_smoothing: 0.1
  train_data:
    global_batch_size: 2048
    dtype: float16
  validation_data:
    global_batch_size: 2048
    dtype: float16
    remainder: pad  # Static shapes, and each of the 50,000 images counts once.
trainer:
  train_steps: 56250
  steps_per_loop: 625
  summary_interval: 625
  checkpoint_interval: 625
  validation_interval: 625
  validation_steps: -1
  optimizer_config:
    learning_rate:
      type: cosine
      cosine:
        initial_learning_rate: 0.8
        decay_steps: 56250
    warmup:
      type: linear
      linear:
        warmup_steps: 3125
