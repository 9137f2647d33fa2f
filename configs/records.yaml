# The lowest RMSE that we have seen published on each of five fixed splits, beside ursim's own model.
study:
  title: Bayes against the published records of rating prediction
  note: >-
    No published model is run here, so their figures are quoted. Bayes has its defaults, and gets only the files of each
    split: no features or traits, but the times where the files have them. Its constants were chosen on MovieLens ratings
    that may overlap the two MovieLens test sets. The other three sets played no part in that.
  data_size: 5K to 1M ratings, in 5 sets
  running_time: 1 min
  source: GLocal-K's authors
  metric: rmse
  least_gain_percent: 0.2
  newcomer: bayes
  experiments:
    - {name: ml-100k, title: MovieLens 100K (u1), data: ml-100k, runs: [baseline]}
    - {name: ml-1m, title: MovieLens 1M (90/10), data: ml-1m, runs: [baseline]}
    - {name: douban, title: Douban, data: douban, runs: [baseline]}
    - {name: flixster, title: Flixster, data: flixster, runs: [baseline]}
    - {name: yahoo-music, title: YahooMusic, data: yahoo-music, runs: [baseline]}
  published:
    - {data: ml-100k, quoted: myFM, rmse: 0.8808, source: myFM's author, note: It also had the users' traits.}
    - {data: ml-100k, quoted: GLocal-K, rmse: 0.8889, note: &best-epoch This is its best epoch on the test set.}
    - {data: ml-1m, quoted: GLocal-K, rmse: 0.8227, note: *best-epoch}
    - {data: douban, quoted: GLocal-K, rmse: 0.7208, note: *best-epoch}
  claims:
    - {text: "On MovieLens 100K, Bayes beats both records", data: ml-100k, better: bayes, quoted: [myFM, GLocal-K]}
    - {text: "On MovieLens 1M, Bayes beats the record", data: ml-1m, better: bayes, quoted: [GLocal-K]}
    - {text: "On Douban, Bayes beats the record", data: douban, better: bayes, quoted: [GLocal-K]}
  datasets:
    - name: ml-100k
      title: MovieLens 100K (u1)
      archive: ml-100k
      reading: {layout: rows, user_column: 1, item_column: 2, rating_column: 3, time_column: 4}
      splits:
        - ratings: ml-100k/u1.base
          test: ml-100k/u1.test
          content: 484abf39426dc27a
    - name: ml-1m
      title: MovieLens 1M (90/10)
      archive: ml-1m
      splits:
        - ratings: ml-1m/ratings.dat
          shuffle: {seed: 1234, test_share: 0.1}  # As GLocal-K's code does.
          content: fff27e8c6df19712
    - name: douban
      title: Douban
      repository: fmonti/mgcnn
      commit: 75843411c72c1a81c9c086d21cda4ec98f1d9226
      splits:
        - ratings:
            name: published/monti/douban.mat
            path: Data/douban/training_test_dataset.mat
            git_blob: 6621666438f440b113b60fb97453b55077920abe
          masks: {ratings: M, training: Otraining, test: Otest}
          content: 0e929ea3f246d36a
    - name: flixster
      title: Flixster
      repository: fmonti/mgcnn
      commit: 75843411c72c1a81c9c086d21cda4ec98f1d9226
      splits:
        - ratings:
            name: published/monti/flixster.mat
            path: Data/flixster/training_test_dataset_10_NNs.mat
            git_blob: 080b61ae81308e376b99da30513b0617f6799b2e
          masks: {ratings: M, training: Otraining, test: Otest}
          content: 1bb338e04eeaa4da
    - name: yahoo-music
      title: YahooMusic
      repository: fmonti/mgcnn
      commit: 75843411c72c1a81c9c086d21cda4ec98f1d9226
      splits:
        - ratings:
            name: published/monti/yahoo_music.mat
            path: Data/yahoo_music/training_test_dataset_10_NNs.mat
            git_blob: db92f230e89539c69ab5af0442b3aa014b9d5be1
          masks: {ratings: M, training: Otraining, test: Otest}
          content: d6df255b6065bf28
