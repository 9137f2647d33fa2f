# Sarwar, Karypis, Konstan and Riedl (2001), "Item-Based Collaborative Filtering Recommendation Algorithms"
# The paper's training share x is 1 - test_size. item-knn is adjusted cosine with a weighted sum and k = 30,
# unless a run says otherwise.
dataset: ml-100k
norm: co-rated  # As the paper prints it.
repeats: 10
cache_size: 0  # Each stage is quicker to compute than to store, and speeds should be measured afresh.
study:
  title: Item-based collaborative filtering (Sarwar et al. 2001)
  note: >-
    The paper predicts a rating from the user's ratings of the k most similar items (item-item), and compares that with
    using the k most similar users (user-user). As printed, a similarity's norm covers only the users who rated both items.
    That choice moves the error more than the choice of model does. The paper's splits are not known.
  data_size: 100K ratings
  running_time: 33 s
  source: A transcription of Sarwar et al. 2001 (second-hand)
  decimals: 3
  least_gain_percent: 0.2
  metric: mae
  tolerance: 0.005
  official:
    dataset: ml-100k
    protocol: {norm: co-rated}
    content: f98d86ce396be9c2
  experiments:
    - name: similarity
      title: Experiment 1. The similarity measure
      plot: {x: similarity, y: [mae]}
      runs:
        - {model: item-knn, similarity: [cosine, correlation, adjusted-cosine], norm: [whole, co-rated]}
    - name: training-share
      title: Experiment 2. The share of ratings held out
      plot: {x: test_size, y: [mae]}
      runs:
        - model: item-knn
          prediction: &rules [weighted-sum, regression]
          test_size: &shares [0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1]
    - name: neighbours
      title: Experiment 3. The number of neighbours
      plot: {x: k, y: [mae]}
      runs:
        - {model: item-knn, prediction: *rules, k: &ks [10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 125, 150, 175, 200]}
    - name: user-user-by-k
      title: Experiment 4a. Item-item against user-user, by k
      plot: {x: k, y: [mae], panels: [norm]}
      runs:
        - {model: &both [item-knn, user-knn], norm: &norms [whole, co-rated], k: &some-ks [10, 20, 30, 60, 90, 125, 200]}
    - name: user-user-by-share
      title: Experiment 4b. Item-item against user-user, by the share held out
      plot: {x: test_size, y: [mae], panels: [norm]}
      runs:
        - {model: *both, norm: *norms, test_size: &some-shares [0.8, 0.5, 0.2, 0.1]}
    - name: model-size
      title: Experiment 5. Model size against error and speed
      plot: {x: model_size, y: [mae, predictions_per_second]}
      runs:
        - {model: item-knn, test_size: [0.7, 0.5, 0.2], model_size: [25, 50, 75, 100, 125, 150, 175, 200, all]}
  claims:
    - text: Adjusted cosine is the best measure
      for_each: {model: item-knn}
      better: {similarity: adjusted-cosine}
      worse: [{similarity: [cosine, correlation]}]
    - text: More training ratings lower the error
      for_each: {model: item-knn}
      better: {test_size: 0.2}
      worse: [{test_size: [0.5, 0.8]}]
    - text: Item-item beats user-user at every k
      for_each: {k: *some-ks}
      better: item-knn
      worse: [user-knn]
    - text: Item-item beats user-user at every training share
      for_each: {test_size: *some-shares}
      better: item-knn
      worse: [user-knn]
    - text: A model size of 200 beats one of 25
      for_each: {model: item-knn, test_size: [0.7, 0.5, 0.2]}
      better: {model_size: 200}
      worse: [{model_size: 25}]
  published:
    - {run: {model: item-knn, test_size: 0.5}, mae: 0.749}
    - {run: {model: user-knn, test_size: 0.5}, mae: 0.755}
    - {run: {model: item-knn, k: 60}, mae: 0.726}
    - {run: {model: user-knn, k: 60}, mae: 0.732}
    - {run: {model: item-knn, model_size: 50}, mae: 0.738}
    - {run: {model: item-knn, model_size: 25}, mae: 0.754}
    - {run: {model: item-knn, test_size: 0.7}, mae: 0.7873, decimals: 4}
    - {run: {model: item-knn, test_size: 0.7, model_size: 25}, mae: 0.842}
  readings:
    - text: Each norm covers the whole vector of ratings, for both models
      settings: {norm: whole}
    - text: Neighbours with a negative similarity count too
      settings: {negative: yes}
    - text: >-
        Whole-vector norms, negative similarities and symmetric lists of neighbours, with ratings centred on each item's
        mean in place of the printed weighted sum
      settings: {norm: whole, negative: yes, symmetric_lists: yes, prediction: mean-centred}
      found_by_search: yes
