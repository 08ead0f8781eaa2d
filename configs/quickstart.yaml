# A first run that needs no download: YOLO11n with C2ICARE, from random weights, on generated scenes.
model:
  arch: yolo11n
  blocks:
    context: c2icare
data:
  path: generated
  image_size: 160
  batch_size: 16
trainer:
  max_epochs: 7
validations: 3
