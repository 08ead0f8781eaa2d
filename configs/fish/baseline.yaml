# Stock YOLO26n, which the paper's Table 3 leaves out.
extends: protocol.yaml
