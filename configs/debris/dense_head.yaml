# The control for rfa_rcsa.yaml: its larger head, without either block.
extends: protocol.yaml
model:
  class_towers: dense
