# The recipe for your own data:
#   uwdet fit --config configs/default.yaml --data.path DATASET [--trainer.max_time 00:00:15:00]
# It runs for 100 epochs unless you set a limit. docs/training.md explains each choice. The values under `optimization`
# and `data` are also the defaults in Python; they stand here to be seen and copied.
model:
  arch: uwdet-n
  optimization:
    optimizer: muon
    learning_rate: 0.008
    backbone_rate_factor: 0.035
    frozen_statistics: true
    frozen_stages: 2
    weight_decay: 0.01
    class_gain: 1.0
data:
  image_size: null  # from the sizes of the objects
  batch_size: 8  # for a CPU; a GPU needs 32 or more to be busy
  oversample_rare: 0.3
  augmentation:
    window: auto
    mosaic: 1.0
    scale: 0.35
    water: 0.0
    close_mosaic: 0.1
validations: 5
