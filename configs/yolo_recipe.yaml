# What both papers inherit from the usual YOLO training. Each protocol extends this file and adds what it chose itself.
model:
  optimization:
    backbone_rate_factor: 1.0
    frozen_statistics: false
    frozen_stages: 0
    final_rate_factor: 0.01
    warmup_epochs: 3
    warmup_min_steps: 100
    warmup_max_share: 1.0
    warmup_bias_rate: 0.0
    max_gradient_norm: 10.0
    average_decay: 0.9999
    average_ramp_steps: 2000
    class_gain: 0.5
data:
  image_size: 640
  oversample_rare: 0.0
  augmentation:
    window: null
    mosaic: 1.0
    scale: 0.5
    translate: 0.1
    flip_horizontal: 0.5
    flip_vertical: 0.0
    water: 0.0
    albumentations: []
trainer:
  deterministic: warn
