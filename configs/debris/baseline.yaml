# Stock YOLO11n.
extends: protocol.yaml
