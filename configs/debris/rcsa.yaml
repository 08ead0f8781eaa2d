# YOLO11n + RCSA, with the stock head. The placement is inferred from the paper's Table 7; see docs/papers.md.
extends: protocol.yaml
model:
  blocks:
    p5_unit: rcsa
    down_p5_unit: rcsa
