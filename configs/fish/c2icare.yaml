# YOLO26n with C2ICARE as layer 10.
extends: protocol.yaml
model:
  blocks:
    context: c2icare
