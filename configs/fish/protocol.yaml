# The fish paper's training (its section 3.2). It starts from COCO weights: pass --model.weights yolo26n.pt.
extends: ../yolo_recipe.yaml
seed_everything: 0  # the paper also runs 1 and 2
model:
  arch: yolo26n
  block_dropout: 0.1
  optimization:  # each freezing phase sets its own rate, decay and schedule
    optimizer: adamw  # not published: it is what the paper's trainer picks for a dataset of that size
    momentum: 0.9
data:
  batch_size: 64
  augmentation:
    hue: 0.5
    saturation: 1.0
    value: 0.6
    mixup: 0.1
    cutmix: 0.1
    copy_paste: 0.2
    close_mosaic: 0.2  # the last 10 epochs
trainer:
  max_epochs: 50
  callbacks:
    - class_path: lightning_uwdet.ProgressiveFreezing  # its default phases are the paper's
    - class_path: pytorch_lightning.callbacks.EarlyStopping
      init_args:
        monitor: val/loss
        patience: 5
        strict: false  # so that a run without validation needs no other change
