# A short YOLO11n run from random weights, with the settings under which docs/results.md compares our loss curve with
# Ultralytics'.
extends: yolo_recipe.yaml
model:
  arch: yolo11n
  optimization:
    optimizer: adamw
    learning_rate: 0.002
    schedule: linear
    momentum: 0.937
    weight_decay: 0.0005
    warmup_epochs: 0.5
    warmup_min_steps: 0
    warmup_bias_rate: 0.1
data:
  image_size: 320
  batch_size: 16
  augmentation:
    hue: 0.015
    saturation: 0.7
    value: 0.4
    close_mosaic: 0.2
trainer:
  max_epochs: 30
