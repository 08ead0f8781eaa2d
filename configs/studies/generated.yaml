# A small study that needs no data and no download.
#   uwdet study --config configs/studies/generated.yaml --runs_per_device 2
model:
  arch: uwdet-n
  pretrained: false
data:
  path: generated
  image_size: 128
trainer:
  max_epochs: 6
seeds: [0, 1, 2]
baseline: no block
variants:
  no block: {model.blocks.context: identity}
  C2ICARE: {model.blocks.context: c2icare}
  CBAM: {model.blocks.context: cbam}
