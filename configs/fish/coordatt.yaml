# YOLO26n with CoordAtt as layer 10.
extends: protocol.yaml
model:
  blocks:
    context: coordatt
