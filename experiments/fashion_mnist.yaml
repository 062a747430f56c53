# Eight epochs of Fashion-MNIST. fashion_mnist.py has the model and the command.
task:
  model:
    num_classes: 10
    input_size: [28, 28, 1]
    dropout_rate: 0.4
  train_data:
    global_batch_size: 128
    aug_crop: false
    aug_rand_hflip: false
    cache: true
    params:
      raw_shape: [28, 28]
  validation_data:
    global_batch_size: 500
    aug_crop: false
    params:
      raw_shape: [28, 28]
trainer:
  train_steps: 3750
  steps_per_loop: 125
  summary_interval: 125
  checkpoint_interval: 625
  validation_interval: 1250
  optimizer_config:
    optimizer:
      type: adam
    learning_rate:
      type: cosine
      cosine:
        initial_learning_rate: 0.002
        decay_steps: 3750
