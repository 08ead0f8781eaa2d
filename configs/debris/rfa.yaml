# YOLO11n + RFA. The placement is inferred from the paper's Table 7; see docs/papers.md.
extends: protocol.yaml
model:
  blocks:
    p2_unit: rfa
