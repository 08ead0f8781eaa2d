# YOLO26n with CBAM as layer 10.
extends: protocol.yaml
model:
  blocks:
    context: cbam
