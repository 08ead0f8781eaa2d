# Does a block in the context slot help uwdet-n on Roboflow's Aquarium Combined?
#   uwdet study --config configs/studies/aquarium.yaml --data.path AQUARIUM --runs_per_device 2
extends: ../default.yaml
trainer:
  max_epochs: 20
  callbacks:
    - class_path: lightning_uwdet.ProgressiveFreezing
      init_args:
        phases:  # the C2ICARE paper's, at the recipe's own rate: the paper's rates are for AdamW
          - {parts: [context, head], length: 15, schedule: constant}
          - {parts: [context, neck, head], length: 15, schedule: cosine}
          - {parts: [all], length: 20, schedule: cosine}
seeds: [0, 1, 2]
baseline: no block
variants:
  no block: {model.blocks.context: identity}
  RFA: {model.blocks.context: rfa}
  RCSA: {model.blocks.context: rcsa}
  C2ICARE: {model.blocks.context: c2icare}
  CBAM: {model.blocks.context: cbam}
  CoordAtt: {model.blocks.context: coordatt}
