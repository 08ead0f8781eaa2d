# YOLO26n with FasterBlock as layer 10.
extends: protocol.yaml
model:
  blocks:
    context: fasterblock
