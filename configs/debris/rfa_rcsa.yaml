# YOLO11n + RFA + RCSA as it meets the paper's Table 7 (4.19 M parameters), which takes dense class towers.
extends: [rfa_rcsa_head_unchanged.yaml, dense_head.yaml]
