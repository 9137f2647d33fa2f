# The Gowalla, Yelp2018 and Amazon-Book splits of LightGCN (He et al. 2020), with the graph filters that later papers ran on them.
study:
  title: Graph filters against a graph network (LightGCN)
  note: >-
    A graph filter scores items by a fixed formula on the graph of users and items, and needs no training. LightGCN is a
    neural network on the same graph. A model ranks all the items outside a user's training data, with the settings that
    were published for it. Recall is the share of a user's test items that are among their first twenty.
  data_size: 1.0M to 3.0M pairs, in 3 sets
  running_time: 10 min
  source: Anelli et al. 2023
  metric: recall@20
  tolerance: 0.001
  least_gain_percent: 1
  newcomer: blend
  experiments:
    - name: gowalla
      title: The models as tuned for Gowalla
      data: gowalla
      runs:
        - popularity
        - &gf-cf {model: gf-cf, vectors: 256, alpha: 0.3}
        - &chebycf {model: chebycf, order: 8, flatness: 1.5, vectors: 512, alpha: 0.2, beta: 0.4}
    - name: yelp2018
      title: The models as tuned for Yelp2018
      data: yelp2018
      runs:
        - popularity
        - *gf-cf
    - name: amazon-book
      title: The models as tuned for Amazon-Book
      data: amazon-book
      runs:
        - popularity
        - &book-gf-cf {model: gf-cf, alpha: 0}  # Its authors drop the singular vectors here.
  published:
    - {data: gowalla, run: popularity, recall: 0.0416, ndcg: 0.0316}
    - {data: gowalla, quoted: EASE, recall: 0.1765, ndcg: 0.1467, source: &bars The BARS benchmark}
    - {data: gowalla, run: *gf-cf, recall: 0.1849, ndcg: 0.1518}
    - {data: gowalla, run: *chebycf, recall: 0.1941, ndcg: 0.1616, source: Kim et al. 2025}
    - {data: gowalla, quoted: LightGCN, recall: 0.1820, ndcg: 0.1547, source: *bars}
    - {data: gowalla, quoted: LightGCN (its paper), recall: 0.1830, source: He et al. 2020}
    - {data: gowalla, quoted: NESCL, recall: 0.1917, ndcg: 0.1617, source: NESCL's authors}
    - {data: yelp2018, run: popularity, recall: 0.0125, ndcg: 0.0101}
    - {data: yelp2018, quoted: EASE, recall: 0.0657, ndcg: 0.0552, source: *bars}
    - {data: yelp2018, run: *gf-cf, recall: 0.0697, ndcg: 0.0571}
    - {data: yelp2018, quoted: LightGCN, recall: 0.0653, ndcg: 0.0532, source: *bars}
    - {data: yelp2018, quoted: NESCL, recall: 0.0743, ndcg: 0.0611, source: NESCL's authors (second-hand)}
    - {data: amazon-book, run: *book-gf-cf, recall: 0.0710, ndcg: 0.0584, source: The BSPM paper (second-hand)}
    - {data: amazon-book, quoted: LightGCN, recall: 0.0412, ndcg: 0.0319, source: The log in LightGCN's README}
    - {data: amazon-book, quoted: MRF, recall: 0.0712, ndcg: 0.0576, source: &sansa SANSA's result files}
    - {data: amazon-book, quoted: ChebyCF, recall: 0.0738, ndcg: 0.0613, source: Kim et al. 2025 (second-hand)}
    - {data: amazon-book, quoted: SANSA, recall: 0.0768, ndcg: 0.0637, source: *sansa}
    - {data: amazon-book, quoted: SaD, recall: 0.0796, ndcg: 0.0635, source: Guo et al. 2026 (second-hand)}
    - {data: amazon-book, run: popularity}
  claims:
    - text: On Gowalla, GF-CF has a higher recall than LightGCN
      data: gowalla
      better: *gf-cf
      quoted: &lightgcn [LightGCN, LightGCN (its paper)]
    - {text: "On Gowalla, ChebyCF has a higher recall than LightGCN", data: gowalla, better: *chebycf, quoted: *lightgcn}
    - {text: "On Yelp2018, GF-CF has a higher recall than LightGCN", data: yelp2018, better: *gf-cf, quoted: [LightGCN]}
    - text: On Amazon-Book, GF-CF has a higher recall than LightGCN
      data: amazon-book
      better: *book-gf-cf
      quoted: [LightGCN]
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
    - name: amazon-book
      title: Amazon-Book
      repository: kuandeng/LightGCN
      commit: b067ec05f16a24e0e1efe63cd82385f0c469af20
      reading: {layout: lists}
      splits:
        - events:
            name: amazon-book/train.txt
            path: Data/amazon-book/train.txt
            git_blob: 6ef55159c5f1fd7f6d86eb9ff290d0cc2854ac99
          test:
            name: amazon-book/test.txt
            path: Data/amazon-book/test.txt
            git_blob: 09e5da4e0bf46c751c4ba0f4375e414fd13512cd
          content: a3d203dc13870d92
