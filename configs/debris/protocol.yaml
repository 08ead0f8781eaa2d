# The debris paper's training (its Table 4). It starts from COCO weights: pass --model.weights yolo11n.pt.
extends: ../yolo_recipe.yaml
seed_everything: 42  # the paper also runs 2026 and 3407
model:
  arch: yolo11n
  optimization:
    optimizer: sgd
    learning_rate: 0.01
    schedule: linear
    momentum: 0.937  # the paper prints 0.9, but the trainer that it names holds 0.937 after the warm-up
    weight_decay: 0.00046875  # 0.0005 x 60 / 64, for two accumulated batches of 30
data:
  batch_size: 30
  augmentation:
    hue: 0.015
    saturation: 0.7
    value: 0.4
    mixup: 0.0
    cutmix: 0.0
    copy_paste: 0.0
    close_mosaic: 0.1  # the last 10 epochs
trainer:
  max_epochs: 100
  accumulate_grad_batches: 2
