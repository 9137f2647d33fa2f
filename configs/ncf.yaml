# He et al. (2017), "Neural Collaborative Filtering": its MovieLens 1M split, with the simple models that later papers ran on it.
study:
  title: Simple models against NeuMF (He et al. 2017)
  note: >-
    Each of a user's films counts as an event. One item of each user is held out, and is ranked among 99 listed others. The hit rate
    is the share of users who get it among their first ten. Each model has the settings that were published for it.
  data_size: 1M pairs
  running_time: 42 s
  source: The reruns by Ferrari Dacrema et al. 2021 and Anelli et al. 2021
  metric: ndcg@10
  tolerance: 0.001
  least_gain_percent: 1
  newcomer: blend
  experiments:
    - name: ml-1m
      title: The models as tuned for MovieLens 1M
      runs:
        - popularity
        - &rp3beta {model: rp3beta, k: 546, alpha: 1.0807, beta: 0.7029}
        - &ease {model: ease, ridge: 1320}
        - &ials {model: ials, factors: 192, epochs: 12, regularisation: 0.007, unobserved_weight: 0.3}
  published:
    - run: popularity
      hit_rate: 0.4533
      ndcg: 0.2542
      note: Its last digit depends on how items with the same count are ordered, which is not published.
    - {run: *rp3beta, hit_rate: 0.6758, ndcg: 0.4011}
    - {run: *ease, hit_rate: 0.7192, ndcg: 0.4494}
    - run: *ials
      hit_rate: 0.730
      ndcg: 0.453
      decimals: 3
      source: Rendle et al. 2021 (second-hand)
      note: It starts from random factors, so its figures vary with the seed.
    - {quoted: NeuMF, hit_rate: 0.7093, ndcg: 0.4349}
    - {quoted: Matrix factorisation, hit_rate: 0.7310, ndcg: 0.4545}
  claims:
    - text: Well-tuned simple models, EASE and iALS, beat NeuMF
      better: [*ease, *ials]
      quoted: [NeuMF]
  datasets:
    - name: ml-1m
      title: MovieLens 1M (He et al.)
      repository: hexiangnan/neural_collaborative_filtering
      commit: 4aab159e81c44b062c091bdaed0ab54ac632371f
      reading: {layout: rows, user_column: 1, item_column: 2}
      splits:
        - events:
            name: ncf/ml-1m.train.rating
            path: Data/ml-1m.train.rating
            git_blob: 31ba384fd58dac8fbd09d2dfc6616431f3563ab5
          test:
            name: ncf/ml-1m.test.rating
            path: Data/ml-1m.test.rating
            git_blob: 1b79e03c96710c3b0c35deb19155ef74f7965a02
          negatives:
            name: ncf/ml-1m.test.negative
            path: Data/ml-1m.test.negative
            git_blob: c82844fb99d021f94751a6f915a230a1e8b8da92
          content: 9825647f5d45890e
