# Ferrari Dacrema et al. (2021), "A Troubling Analysis of Reproducibility and Progress in Recommender Systems Research":
# the CiteULike splits of CVAE and CDL that have ten training items for each user.
study:
  title: Content and hybrid kNN against CVAE and CDL (Ferrari Dacrema et al. 2021)
  note: >-
    Users save articles, and an article's features are its words. A model ranks all the articles outside a user's training
    data, with the settings that were published for it. Many of them have words, but no training user.
  data_size: 205K and 135K pairs, with words
  running_time: 2 min
  source: The appendix of Ferrari Dacrema et al. 2021
  metric: recall@50
  tolerance: 0.001
  least_gain_percent: 1
  newcomer: blend
  experiments:
    - name: citeulike-a
      title: The models as tuned for CiteULike-a
      data: a
      runs:
        - popularity
        - &a-items {model: item-lists, k: 423, shrinkage: 936, weighting: tf-idf}
        - &a-users {model: user-lists, k: 455, normalise: no, weighting: tf-idf}
        - &a-cbf {model: item-knn-cbf, k: 849, shrinkage: 825, normalise: yes, weighting: bm25}
        - &a-cfcbf {model: item-knn-cfcbf, k: 807, normalise: no, weighting: bm25, feature_weight: 1.1447}
        - &a-rp3beta {model: rp3beta, k: 710, alpha: 0, beta: 0}
        - &a-ease {model: ease, ridge: 9.94e+6}
        - &pure-svd {model: pure-svd, factors: 350}
        # The paper's confidence c = 1 + alpha ln(1 + 1 / epsilon) gives unobserved_weight = 1 / (c - 1), and its
        # ridge gives regularisation = ridge / c.
        - &a-ials
          {model: ials, factors: 50, epochs: 60, unobserved_weight: 0.002895, regularisation: 2.887e-8, scale_regularisation: no}
        - &a-slim {model: slim, k: 450, l1_ratio: 2.51e-4, alpha: 0.0179}
        # The paper's epoch has one sample for each user, and ursim's one for each pair.
        - &a-bpr {model: bpr, factors: 200, regularisation: 0.01, epochs: 66}
        # Each profile_weight was selected on a random fifth of the training pairs.
        - &sui {model: ranking-sui}
        - &a-items-sui {<<: *a-items, model: ranking-sui, base_model: item-lists, profile_weight: 1}
        - &a-cfcbf-sui {<<: *a-cfcbf, model: ranking-sui, base_model: item-knn-cfcbf, profile_weight: 0.1}
    - name: citeulike-t
      title: The models as tuned for CiteULike-t
      data: t
      runs:
        - popularity
        - &t-items {model: item-lists, k: 419, normalise: no, weighting: tf-idf}
        - &t-users {model: user-lists, k: 347, shrinkage: 1000}
        - &t-cbf {model: item-knn-cbf, k: 563, shrinkage: 50, normalise: yes, weighting: tf-idf}
        - &t-cfcbf {model: item-knn-cfcbf, k: 1000, normalise: no, weighting: tf-idf, feature_weight: 1.5675}
        - &t-rp3beta {model: rp3beta, k: 1000, alpha: 0.8688, beta: 0}
        - &t-ease {model: ease, ridge: 111}
        - *pure-svd
        - &t-ials
          {model: ials, factors: 49, epochs: 105, unobserved_weight: 0.00348, regularisation: 3.467e-5, scale_regularisation: no}
        - &t-slim {model: slim, k: 949, l1_ratio: 3.61e-5, alpha: 1}
        - &t-bpr {model: bpr, factors: 200, regularisation: 0.01, epochs: 150}
        - *sui
        - &t-items-sui {<<: *t-items, model: ranking-sui, base_model: item-lists, profile_weight: 1}
        - &t-cfcbf-sui {<<: *t-cfcbf, model: ranking-sui, base_model: item-knn-cfcbf, profile_weight: 0.01}
  published:
    - {data: a, run: popularity, recall: 0.0040}
    - {data: a, run: *a-items, recall: 0.0989}
    - {data: a, run: *a-users, recall: 0.0769}
    - {data: a, run: *a-cbf, recall: 0.2235}
    - {data: a, run: *a-cfcbf, recall: 0.1858}
    - {data: a, run: *a-rp3beta, recall: 0.0963}
    - {data: a, run: *a-ease, recall: 0.0839}
    - {data: a, run: *pure-svd, recall: 0.0715}
    - {data: a, run: *a-ials, recall: 0.0779}
    - data: a
      run: *a-slim
      recall: 0.0869
      note: &slim-note The authors' code also drops the smallest weight of nearly every item, and ursim does not.
    - data: a
      run: *a-bpr
      recall: 0.0680
      note: &bpr-note The authors used Adam or AdaGrad on mini-batches of uniformly drawn users, and ursim uses plain stochastic gradient descent.
    - {data: a, quoted: CVAE, recall: 0.0805}
    - {data: a, quoted: CDL, recall: 0.0580}
    - {data: a, run: *sui, label: s_ui alone}
    - {data: a, run: *a-items-sui, label: Item lists + s_ui}
    - {data: a, run: *a-cfcbf-sui, label: Hybrid kNN + s_ui}
    - {data: t, run: popularity, recall: 0.0578}
    - {data: t, run: *t-items, recall: 0.2133}
    - {data: t, run: *t-users, recall: 0.2141}
    - {data: t, run: *t-cbf, recall: 0.1625}
    - {data: t, run: *t-cfcbf, recall: 0.2675, recall@300: 0.4740}
    - {data: t, run: *t-rp3beta, recall: 0.2073}
    - {data: t, run: *t-ease, recall: 0.2130}
    - {data: t, run: *pure-svd, recall: 0.1329}
    - {data: t, run: *t-ials, recall: 0.2338}
    - {data: t, run: *t-slim, recall: 0.2102, note: *slim-note}
    - {data: t, run: *t-bpr, recall: 0.1551, note: *bpr-note}
    - {data: t, quoted: CVAE, recall: 0.2387, recall@300: 0.4854}
    - {data: t, quoted: CDL, recall: 0.2231}
    - {data: t, run: *sui, label: s_ui alone}
    - {data: t, run: *t-items-sui, label: Item lists + s_ui}
    - {data: t, run: *t-cfcbf-sui, label: Hybrid kNN + s_ui}
  claims:
    - text: On CiteULike-a, content kNN and hybrid kNN beat CVAE and CDL
      data: a
      better: [*a-cbf, *a-cfcbf]
      quoted: &neural [CVAE, CDL]
    - {text: "On CiteULike-t, hybrid kNN beats CVAE and CDL", data: t, better: *t-cfcbf, quoted: *neural}
    - {text: "On CiteULike-a, s_ui improves item lists", data: a, better: *a-items-sui, worse: [*a-items]}
    - {text: "On CiteULike-t, s_ui improves item lists", data: t, better: *t-items-sui, worse: [*t-items]}
    - {text: "On CiteULike-a, s_ui improves hybrid kNN", data: a, better: *a-cfcbf-sui, worse: [*a-cfcbf]}
    - {text: "On CiteULike-t, s_ui improves hybrid kNN", data: t, better: *t-cfcbf-sui, worse: [*t-cfcbf]}
  datasets:
    - name: a
      title: CiteULike-a
      repository: MaurizioFD/RecSys2019_DeepLearning_Evaluation
      commit: 0fb6b7f5c396f8525316ed66cf9c9fdb03a5fa9b
      reading: {cold_items: yes}
      splits:
        - events:
            name: citeulike/a/cf-train-10-users.dat
            path: Conferences/KDD/CollaborativeVAE_github/data/citeulike-a/cf-train-10-users.dat
            git_blob: 13051eeb58af5ae64d703bf275c217968064a3ea
          test:
            name: citeulike/a/cf-test-10-users.dat
            path: Conferences/KDD/CollaborativeVAE_github/data/citeulike-a/cf-test-10-users.dat
            git_blob: 49c5eb40a36456de261848a9a895bd25eaadf8fb
          counted_lists: yes
          features:
            name: citeulike/a/mult_nor.mat
            converted: citeulike/a/mult_nor.npz
            path: Conferences/KDD/CollaborativeVAE_github/data/citeulike-a/mult_nor.mat
            git_blob: da724372f829f2bc40f3e335f191877d82927d23
          feature_matrix: X
          content: 98eb61b3c653cc8c
    - name: t
      title: CiteULike-t
      repository: MaurizioFD/RecSys2019_DeepLearning_Evaluation
      commit: 0fb6b7f5c396f8525316ed66cf9c9fdb03a5fa9b
      reading: {cold_items: yes}
      splits:
        - events:
            name: citeulike/t/cf-train-10-users.dat
            path: Conferences/KDD/CollaborativeVAE_github/data/citeulike-t/cf-train-10-users.dat
            git_blob: f006b9c971c6a006c42f7fee253febec76ea34c6
          test:
            name: citeulike/t/cf-test-10-users.dat
            path: Conferences/KDD/CollaborativeVAE_github/data/citeulike-t/cf-test-10-users.dat
            git_blob: bad898cb941fbceb6a80afc88d4ebd7e65cedf5f
          counted_lists: yes
          features:
            name: citeulike/t/mult_nor.mat
            converted: citeulike/t/mult_nor.npz
            path: Conferences/KDD/CollaborativeVAE_github/data/citeulike-t/mult_nor.mat
            git_blob: 543b3ac03c42a375a52153147a246b2a836cf205
          feature_matrix: X
          content: 5810787d26b43f73
