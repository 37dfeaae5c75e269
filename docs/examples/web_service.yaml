monitors:
  payments:
    task: classification
    classes: [ok, fraud]
    alpha: 0.05
