# The fish paper's Table 3, with the stock YOLO26n that it leaves out as the baseline.
#   uwdet study --config configs/studies/fish_table3.yaml --data.path FISH --model.weights yolo26n.pt
seeds: [0, 1, 2]
baseline: YOLO26n
variants:
  YOLO26n: {extends: ../fish/baseline.yaml}
  CoordAtt: {extends: ../fish/coordatt.yaml}
  FasterBlock: {extends: ../fish/fasterblock.yaml}
  ImCA: {extends: ../fish/imca.yaml}
  CBAM: {extends: ../fish/cbam.yaml}
  C2ICARE: {extends: ../fish/c2icare.yaml}
