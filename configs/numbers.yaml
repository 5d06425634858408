# Recognizes handwritten numbers, with or without boxes. The training lines are synthesized from
# the built-in digits. `train: mnist` takes several times as long, and makes far fewer errors.
task: transcribe
data:
  train: mnist-5k
