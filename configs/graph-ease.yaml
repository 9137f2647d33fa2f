# EASE on two of the splits of graph.yaml. It inverts dense matrices of 30,000 rows and more, so it is a separate study.
study:
  title: EASE against a graph network, on Gowalla and Yelp2018
  note: >-
    EASE ranks all the items outside a user's training data, with the ridge that was published for it. The study graph has
    the other models on these splits.
  data_size: 1.0M and 1.6M pairs
  running_time: under 20 min
  source: The BARS benchmark
  metric: recall@20
  tolerance: 0.001
  least_gain_percent: 1
  experiments:
    - {name: gowalla, title: EASE as tuned for Gowalla, data: gowalla, runs: [&gowalla-ease {model: ease, ridge: 80}]}
    - {name: yelp2018, title: EASE as tuned for Yelp2018, data: yelp2018, runs: [&yelp-ease {model: ease, ridge: 300}]}
  published:
    - {data: gowalla, run: *gowalla-ease, recall: 0.1765, ndcg: 0.1467}
    - {data: gowalla, quoted: LightGCN, recall: 0.1820, ndcg: 0.1547}
    - {data: yelp2018, run: *yelp-ease, recall: 0.0657, ndcg: 0.0552}
    - {data: yelp2018, quoted: LightGCN, recall: 0.0653, ndcg: 0.0532}
  datasets:
    - name: gowalla
      title: Gowalla
      repository: kuandeng/LightGCN
      commit: b067ec05f16a24e0e1efe63cd82385f0c469af20
      reading: {layout: lists}
      splits:
        - events:
            name: gowalla/train.txt
            path: Data/gowalla/train.txt
            git_blob: a27782bd7a1d4d0744148dc0460ea94da74763f2
          test:
            name: gowalla/test.txt
            path: Data/gowalla/test.txt
            git_blob: 9ed5af4b5d21511f33740b4e22e3852f45671800
          content: e4e29d1a9f61e881
    - name: yelp2018
      title: Yelp2018
      repository: kuandeng/LightGCN
      commit: b067ec05f16a24e0e1efe63cd82385f0c469af20
      reading: {layout: lists}
      splits:
        - events:
            name: yelp2018/train.txt
            path: Data/yelp2018/train.txt
            git_blob: cda12361055ba448ae4bd1070f6000c16dea8f22
          test:
            name: yelp2018/test.txt
            path: Data/yelp2018/test.txt
            git_blob: 30dfbc3437b27b74cb2970b435a5ec93ad9f2468
          content: 9c027ca5bd19d1dd
