# The paper's search for k, for `ursim tune`.
model: [knn-baseline, knn-content]
k: [10, 15, 20, 25, 30, 35, 40]
