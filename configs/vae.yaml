# Liang et al. (2018), "Variational Autoencoders for Collaborative Filtering": its MovieLens 20M split, with later results.
study:
  title: Linear models against autoencoders (Liang et al. 2018; Steck 2019)
  note: >-
    A rating of 4 or more is an event. The 10,000 test users are absent from training. A model is given 80% of each one's
    events and ranks all the other items. Capped recall divides the hits by the cutoff, or by the number of held-out events
    if that is less. The published values have standard errors of 0.002 to 0.003.
  data_size: 10M pairs
  running_time: 5 min
  source: Steck 2019 (second-hand)
  metric: ndcg@100
  decimals: 3
  tolerance: 0.001
  least_gain_percent: 1
  other_data: {split: held-out-users}
  newcomer: blend
  experiments:
    - name: ml-20m
      title: The models on held-out users
      runs:
        - popularity
        - &ease {model: ease, ridge: 500}
        - slim
        - &ials {model: ials, factors: 512, epochs: 16, regularisation: 0.003, unobserved_weight: 0.1}
  published:
    - {run: popularity, capped_recall@20: 0.162, capped_recall@50: 0.235, ndcg@100: 0.191}
    - {run: *ease, capped_recall@20: 0.391, capped_recall@50: 0.521, ndcg@100: 0.420}
    - run: slim
      label: SLIM (defaults)
      capped_recall@20: 0.370
      capped_recall@50: 0.495
      ndcg@100: 0.401
      note: The published settings are not known, so it has ursim's defaults.
    - run: *ials
      label: iALS (512 factors)
      note: It has the published settings, but a quarter of the factors, to fit the study's running time.
    - {quoted: WMF, capped_recall@20: 0.360, capped_recall@50: 0.498, ndcg@100: 0.386}
    - quoted: iALS (2,048 factors)
      capped_recall@20: 0.395
      capped_recall@50: 0.532
      ndcg@100: 0.425
      source: Rendle et al. 2021 (second-hand)
    - quoted: Mult-DAE
      capped_recall@20: 0.387
      capped_recall@50: 0.524
      ndcg@100: 0.419
      source: &vasp The VASP paper (second-hand)
    - {quoted: Mult-VAE, capped_recall@20: 0.395, capped_recall@50: 0.537, ndcg@100: 0.426, source: *vasp}
    - {quoted: RecVAE, capped_recall@20: 0.414, capped_recall@50: 0.553, ndcg@100: 0.442, source: *vasp}
    - quoted: RecVAE + ImplicitSLIM
      capped_recall@20: 0.419
      capped_recall@50: 0.559
      ndcg@100: 0.447
      source: &implicit-slim Shenbin and Nikolenko 2024 (second-hand)
    - quoted: H+Vamp + ImplicitSLIM
      capped_recall@20: 0.417
      capped_recall@50: 0.555
      ndcg@100: 0.450
      source: *implicit-slim
  claims:
    - {text: EASE beats WMF, better: *ease, quoted: [WMF]}
    - {text: EASE beats both of Liang et al.'s autoencoders, better: *ease, quoted: [Mult-DAE, Mult-VAE]}
  datasets:
    - name: ml-20m
      title: MovieLens 20M (Liang et al.)
      archive: ml-20m
      splits:
        - ratings: ml-20m/ratings.csv
          held_out_users:  # As the authors' notebook does.
            {seed: 98765, min_rating: 4, min_events: 5, validation_users: 10000, test_users: 10000, target_share: 0.2}
          content: 2f1a07333ca17b92
