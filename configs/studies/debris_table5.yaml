# The debris paper's Table 5, and two controls that it lacks: the model that meets its Table 7 also changes the head.
#   uwdet study --config configs/studies/debris_table5.yaml --data.path DEBRIS --model.weights yolo11n.pt
seeds: [42, 2026, 3407]
baseline: YOLO11n
variants:
  YOLO11n: {extends: ../debris/baseline.yaml}
  RFA: {extends: ../debris/rfa.yaml}
  RCSA: {extends: ../debris/rcsa.yaml}
  RFA + RCSA: {extends: ../debris/rfa_rcsa.yaml}
  RFA + RCSA, head unchanged: {extends: ../debris/rfa_rcsa_head_unchanged.yaml}
  dense head alone: {extends: ../debris/dense_head.yaml}
