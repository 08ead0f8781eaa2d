# The debris paper's Table 6. The paper screens with seed 42 alone (--seeds [42]), which allows no verdict.
# It does not say where the other blocks go; they take RCSA's slots here.
#   uwdet study --config configs/studies/debris_table6.yaml --data.path DEBRIS --model.weights yolo11n.pt
extends: ../debris/protocol.yaml
seeds: [42, 2026, 3407]
baseline: YOLO11n
variants:
  YOLO11n: {extends: ../debris/baseline.yaml}
  RFA: {extends: ../debris/rfa.yaml}
  CSA_ConvBlock:
    model: &csa {blocks: {p5_unit: csa_convblock, down_p5_unit: csa_convblock}}
  Di_SpAM:
    model: &di_spam {blocks: {p5_unit: di_spam, down_p5_unit: di_spam}}
  RCSA: {extends: ../debris/rcsa.yaml}
  CoordAtt:
    model: &coordatt {blocks: {p5_unit: coordatt, down_p5_unit: coordatt}}
  iRMB:
    model: {blocks: {p5_unit: irmb, down_p5_unit: irmb}}
  RFA + CoordAtt: {extends: ../debris/rfa.yaml, model: *coordatt}
  RFA + DySample + ECA:
    extends: ../debris/rfa.yaml
    model: {blocks: {upsample: dysample, p5_unit: eca, down_p5_unit: eca}}
  RFA + Di_SpAM: {extends: ../debris/rfa.yaml, model: *di_spam}
  RFA + CSA_ConvBlock: {extends: ../debris/rfa.yaml, model: *csa}
  RFA + RCSA: {extends: ../debris/rfa_rcsa.yaml}
