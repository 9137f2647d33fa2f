# "Incorporating User-Item Similarity in Hybrid Neighborhood-based Recommendation System"
dataset: ml-20m
study:
  title: User-item similarity in hybrid kNN
  note: >-
    The paper predicts a rating better by adding s_ui, the similarity between an item's features and a profile of what
    the user liked.
  data_size: 20M ratings, 1,128 features
  running_time: 16 min
  source: Tables 2 and 3 of the paper
  metric: rmse
  tolerance: 0.005
  least_gain_percent: 0.2
  summary_only: true
  official:
    dataset: ml-20m
    protocol: {omega: paper}
    features: 1128
    genome_edition: ML-20M
    items_file: genome-movie-ids.csv
    counts:  # ratings, users, movies
      original: [20000263, 138493, 27278]
      preprocessed: [19793342, 138185, 10239]
  experiments:
    - name: table2
      title: Table 2. The baseline estimate with each user profile
      compare: true
      side_by_side: true
      across: optimizer
      reference: {profile: none}
      runs:
        - {model: baseline, profile: none, optimizer: [sgd, als]}
        - model: baseline
          omega: paper
          profile: &profiles [norm, biased, w-biased]
          measure: &measures [cosine, pearson]
          optimizer: [sgd, als]
    - name: table3
      title: Table 3. Neighbourhood models against matrix factorisation
      compare: true
      side_by_side: true
      runs:
        - {model: knn-baseline, profile: none, k: 40}
        - {model: knn-content, profile: none, k: 20}
        - svd
        - svdpp
        - {model: knn-baseline, profile: w-biased, omega: paper, k: 40}
        - &best {model: knn-content, profile: w-biased, omega: paper, k: 25}
    - name: figure2
      title: Figure 2. Error against the number of neighbours, with held-out omega
      plot: {x: k, y: [rmse, mae], panels: [model]}
      runs:
        - {model: &knn [knn-baseline, knn-content], profile: none, k: &ks [10, 15, 20, 25, 30, 35, 40]}
        - {model: *knn, profile: *profiles, measure: *measures, omega: holdout, k: *ks}
    - name: beyond
      title: Beyond the paper. Its best model beside variants and models that it does not have
      runs:
        - baseline
        - {model: knn-content, profile: w-biased, omega: holdout, k: 25, standardise_features: [no, yes]}
        - bayes
  scatter:
    name: figure1
    title: Figure 1. Residual against s_ui, with each user's fitted line
    run: {model: baseline, profile: w-biased, measure: pearson}
  claims:
    - text: s_ui improves the baseline
      for_each: &baselines {model: baseline, omega: paper, measure: *measures, optimizer: [sgd, als]}
      better: {profile: *profiles}
      worse: [{profile: none}]
    - text: The w-biased profile beats the biased one
      for_each: *baselines
      better: {profile: w-biased}
      worse: [{profile: biased}]
    - text: The biased profile beats the norm one
      for_each: *baselines
      better: {profile: biased}
      worse: [{profile: norm}]
    - text: ALS beats SGD
      for_each: {model: baseline, omega: paper, profile: [none, norm, biased, w-biased], measure: *measures}
      better: {optimizer: als}
      worse: [{optimizer: sgd}]
    - text: s_ui improves both kNN models at every k
      for_each: {model: *knn, k: *ks, omega: paper}
      better: {profile: w-biased}
      worse: [{profile: none}]
    - text: Its best model beats untuned SVD and SVD++
      better: *best
      worse: [svd, svdpp]
    - text: Its best model beats tuned SVD
      better: *best
      worse: [svd]
      tune: {regularisation: [0.02, 0.05, 0.1], rate: [0.002, 0.005], initial_deviation: [0.01, 0.1]}  # As in the audit.
    - text: s_ui gains both kNN models at least 2.11%  # The abstract, about Table 3.
      paired: true
      margin_percent: 2.11
      better: [{model: knn-baseline, profile: w-biased, omega: paper, k: 40}, *best]
      worse: [{model: knn-baseline, profile: none, k: 40}, {model: knn-content, profile: none, k: 20}]
  published:
    - {run: {model: baseline, profile: none, optimizer: sgd}, rmse: 0.8593, mae: 0.6595, seconds: 24}
    - {run: {model: baseline, profile: none, optimizer: als}, rmse: 0.8576, mae: 0.6590, seconds: 34}
    - {run: {model: baseline, profile: norm, measure: cosine, optimizer: sgd}, rmse: 0.8553, mae: 0.6567, seconds: 71}
    - {run: {model: baseline, profile: norm, measure: cosine, optimizer: als}, rmse: 0.8351, mae: 0.6348, seconds: 114}
    - {run: {model: baseline, profile: norm, measure: pearson, optimizer: sgd}, rmse: 0.8432, mae: 0.6474, seconds: 75}
    - {run: {model: baseline, profile: norm, measure: pearson, optimizer: als}, rmse: 0.8184, mae: 0.6274, seconds: 121}
    - {run: {model: baseline, profile: biased, measure: cosine, optimizer: sgd}, rmse: 0.8153, mae: 0.6239, seconds: 73}
    - {run: {model: baseline, profile: biased, measure: cosine, optimizer: als}, rmse: 0.8129, mae: 0.6228, seconds: 117}
    - {run: {model: baseline, profile: biased, measure: pearson, optimizer: sgd}, rmse: 0.8096, mae: 0.6201, seconds: 79}
    - {run: {model: baseline, profile: biased, measure: pearson, optimizer: als}, rmse: 0.8072, mae: 0.6186, seconds: 126}
    - {run: {model: baseline, profile: w-biased, measure: cosine, optimizer: sgd}, rmse: 0.8149, mae: 0.6235, seconds: 74}
    - {run: {model: baseline, profile: w-biased, measure: cosine, optimizer: als}, rmse: 0.8057, mae: 0.6172, seconds: 119}
    - {run: {model: baseline, profile: w-biased, measure: pearson, optimizer: sgd}, rmse: 0.8069, mae: 0.6171, seconds: 80}
    - {run: {model: baseline, profile: w-biased, measure: pearson, optimizer: als}, rmse: 0.8022, mae: 0.6148, seconds: 122}
    - {run: {model: knn-baseline, k: 40}, rmse: 0.8108, mae: 0.6167, seconds: 565}
    - {run: {model: knn-content, k: 20}, rmse: 0.7885, mae: 0.5988, seconds: 293}
    - {run: svd, rmse: 0.7922, mae: 0.6042, seconds: 292}
    - {run: svdpp, rmse: 0.7894, mae: 0.5992, seconds: 27387}
    - {run: {model: knn-baseline, profile: w-biased, k: 40}, rmse: 0.7853, mae: 0.5981, seconds: 659}
    - {run: {model: knn-content, profile: w-biased, k: 25}, rmse: 0.7719, mae: 0.5866, seconds: 392}
  readings:
    - label: held-out omega
      text: >-
        omega is the value that best predicts a held-out tenth of the training ratings, which is the search that the
        paper describes; "as printed" is Eq. 12, or Eq. 15 with the printed constant. This reading was identified
        after seeing the published values
      settings: {omega: holdout}
    - text: lambda_omega is 0, so that Eq. 15 divides by the number of ratings. The printed value suits only MovieLens 20M
      settings: {lambda_omega_share: 0}
    - text: omega minimises the training error, as Eq. 11 asks, in place of following Eq. 12 and 15
      settings: {omega: least-squares}
    - text: The baseline is fitted in 50 passes, not in 10 for ALS and 20 for SGD. The paper gives no number
      settings: {baseline_epochs: 50}
    - text: Neighbours with a negative similarity count too. The paper does not say
      settings: {negative: yes}
    - text: SVD and SVD++ have the regularisation 0.05, not 0.02. The paper gives none
      settings: {regularisation: 0.05}
    - text: Held-out omega, and the norm profile scales ratings to -1..1. The paper says 0..1
      settings: {omega: holdout, signed_norm: yes}
      found_by_search: yes
    - text: omega as printed, and the norm profile scales ratings to -1..1
      settings: {signed_norm: yes}
      found_by_search: yes
    - text: Held-out omega, and kNNContent standardises each tag. The paper does not
      settings: {omega: holdout, standardise_features: yes}
      found_by_search: yes
