# YOLO11n + RFA + RCSA as the paper's text describes it. It is smaller than the model in the paper's Table 7.
extends: [rfa.yaml, rcsa.yaml]
