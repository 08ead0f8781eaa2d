# YOLO26n with ImCA (a reconstruction) as layer 10.
extends: protocol.yaml
model:
  blocks:
    context: imca
