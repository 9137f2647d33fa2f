# Anelli et al. (2022), "Top-N Recommendation Algorithms: A Quest for the State-of-the-Art"
study:
  title: Linear and neighbour models against neural ones (Anelli et al. 2022)
  note: >-
    Each figure is the mean over the authors' five splits. A model ranks all the items outside a user's training data, with
    the settings that were published for it. About 150 pairs of each Epinions split are in both its files, and stay so.
  data_size: 0.6M and 0.3M pairs
  running_time: 3 min
  source: Anelli et al. 2022
  metric: ndcg@10
  decimals: 3
  tolerance: 0.001
  least_gain_percent: 1
  newcomer: blend
  experiments:
    - name: ml-1m
      title: The models as tuned for MovieLens 1M
      data: ml-1m
      runs:
        - popularity
        - &ease {model: ease, ridge: 238.5621338}
        - &ml-rp3beta {model: rp3beta, k: 158, alpha: 1.4350197, beta: 0.3265517}
        - &ml-items {model: item-lists, k: 95}
        - &ml-users {model: user-lists, k: 117, user_similarity: correlation}
    - name: epinions
      title: The models as tuned for Epinions
      data: epinions
      runs:
        - popularity
        - *ease
        - &epinions-rp3beta {model: rp3beta, k: 144, alpha: 0.8719344, beta: 0.2483698}
        - &epinions-items {model: item-lists, k: 137}
        - &epinions-users {model: user-lists, k: 139}
  published:
    - {data: ml-1m, run: popularity, ndcg: 0.159}
    - data: ml-1m
      run: *ease
      ndcg: 0.336
      note: &best-split >-
        The best of the five splits has the published figure. The authors' code writes both that and the mean, so the
        paper may have printed the best split here.
    - {data: ml-1m, run: *ml-rp3beta, ndcg: 0.315}
    - {data: ml-1m, run: *ml-items, ndcg: 0.292}
    - {data: ml-1m, run: *ml-users, ndcg: 0.315}
    - {data: ml-1m, quoted: MultiVAE, ndcg: 0.294}
    - {data: ml-1m, quoted: NeuMF, ndcg: 0.277}
    - {data: epinions, run: popularity, ndcg: 0.045}
    - {data: epinions, run: *ease, ndcg: 0.164, note: *best-split}
    - {data: epinions, run: *epinions-rp3beta, ndcg: 0.163}
    - {data: epinions, run: *epinions-items, ndcg: 0.138}
    - {data: epinions, run: *epinions-users, ndcg: 0.164}
    - {data: epinions, quoted: MultiVAE, ndcg: 0.149}
    - {data: epinions, quoted: NeuMF, ndcg: 0.118}
  claims:
    - text: On MovieLens 1M, the linear models beat the neural ones
      data: ml-1m
      better: [*ease, *ml-rp3beta]
      quoted: &neural [MultiVAE, NeuMF]
    - text: On MovieLens 1M, both neighbour models beat the neural ones
      data: ml-1m
      better: [*ml-users, *ml-items]
      quoted: *neural
    - text: On Epinions, the linear models beat the neural ones
      data: epinions
      better: [*ease, *epinions-rp3beta]
      quoted: *neural
    - text: On Epinions, both neighbour models beat the neural ones
      data: epinions
      better: [*epinions-users, *epinions-items]
      quoted: *neural
  datasets:
    - name: ml-1m
      title: MovieLens 1M
      repository: sisinflab/Top-N-Recommendation-Algorithms-A-Quest-for-the-State-of-the-Art
      commit: 2e6645ed27fbfd7b84f02c50ab9dccc435b60b1a
      reading: {layout: rows, user_column: 1, item_column: 2, rating_column: 3}
      splits:
        - events:
            name: anelli/movielens_1m/0/train.tsv
            path: data/movielens_1m/splitting/0/train.tsv
            git_blob: 82e3be296457c74467d8f35254f67f1acdb531eb
          test:
            name: anelli/movielens_1m/0/test.tsv
            path: data/movielens_1m/splitting/0/test.tsv
            git_blob: a9fe550bcdbcf7e7f90df081e96a319840e1c122
          content: 844c5b0a51ca80f7
        - events:
            name: anelli/movielens_1m/1/train.tsv
            path: data/movielens_1m/splitting/1/train.tsv
            git_blob: a96defe10bed04f70dc7c981cc444574a4245900
          test:
            name: anelli/movielens_1m/1/test.tsv
            path: data/movielens_1m/splitting/1/test.tsv
            git_blob: 005ccbd461725e6641acca761d32e286cdaf6275
          content: 968f99ce44a65096
        - events:
            name: anelli/movielens_1m/2/train.tsv
            path: data/movielens_1m/splitting/2/train.tsv
            git_blob: 5011dd50a9692fef7ae0120d0c89dfcfab448577
          test:
            name: anelli/movielens_1m/2/test.tsv
            path: data/movielens_1m/splitting/2/test.tsv
            git_blob: c84021206d51c63ce01e497dcc5c17162b619672
          content: 65c7002d56c4e40e
        - events:
            name: anelli/movielens_1m/3/train.tsv
            path: data/movielens_1m/splitting/3/train.tsv
            git_blob: b5b827051e9504d39b7f9a76fb0fd64d105b461f
          test:
            name: anelli/movielens_1m/3/test.tsv
            path: data/movielens_1m/splitting/3/test.tsv
            git_blob: 8d335ce72b4367fa74e56611e4a869e26272813b
          content: b7e489c6df8e0745
        - events:
            name: anelli/movielens_1m/4/train.tsv
            path: data/movielens_1m/splitting/4/train.tsv
            git_blob: f52437a0f8ebd23b036568389472101d3a7113a3
          test:
            name: anelli/movielens_1m/4/test.tsv
            path: data/movielens_1m/splitting/4/test.tsv
            git_blob: 4dc97b0c8556d3038fb6c43debbeb1a5e06a3414
          content: a024267c1a020680
    - name: epinions
      title: Epinions
      repository: sisinflab/Top-N-Recommendation-Algorithms-A-Quest-for-the-State-of-the-Art
      commit: 2e6645ed27fbfd7b84f02c50ab9dccc435b60b1a
      reading: {layout: rows, user_column: 1, item_column: 2, rating_column: 3, overlap: keep}
      splits:
        - events:
            name: anelli/epinions/0/train.tsv
            path: data/epinions/splitting/0/train.tsv
            git_blob: 9d78800dff4367c3f6b6d03e4a3ea1df124196a1
          test:
            name: anelli/epinions/0/test.tsv
            path: data/epinions/splitting/0/test.tsv
            git_blob: 29182aeba9bd1af4942a5b12a680b88d1d86ffaf
          content: 0a3c9eacbd833b32
        - events:
            name: anelli/epinions/1/train.tsv
            path: data/epinions/splitting/1/train.tsv
            git_blob: 03ed20dcf5b028530bed1515582d995cf33d715c
          test:
            name: anelli/epinions/1/test.tsv
            path: data/epinions/splitting/1/test.tsv
            git_blob: 59a4e9ad33da623f5c6c8cf5435dc91c70e7d5dc
          content: 3d4a710879039638
        - events:
            name: anelli/epinions/2/train.tsv
            path: data/epinions/splitting/2/train.tsv
            git_blob: 0f7949217e92391a5b0592aedc2c64f081263e22
          test:
            name: anelli/epinions/2/test.tsv
            path: data/epinions/splitting/2/test.tsv
            git_blob: a67633b2ab8a5ed161c7d6ee65b9b86936409abc
          content: 57574eccd47cbb93
        - events:
            name: anelli/epinions/3/train.tsv
            path: data/epinions/splitting/3/train.tsv
            git_blob: 638eab988be557b81000661548e843041b99096e
          test:
            name: anelli/epinions/3/test.tsv
            path: data/epinions/splitting/3/test.tsv
            git_blob: cc2e3efc05e6717510af623433ff576ce12a6fa8
          content: 6b1b1d2a78fe3611
        - events:
            name: anelli/epinions/4/train.tsv
            path: data/epinions/splitting/4/train.tsv
            git_blob: 20679f321434992ce3ecc82792746674fe9be50a
          test:
            name: anelli/epinions/4/test.tsv
            path: data/epinions/splitting/4/test.tsv
            git_blob: f8013e8794eac5073f699cc29f57a244057f2b17
          content: 5fced776b978902e
