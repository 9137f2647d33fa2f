# Petrov et al. (2026), "Do sequential recommendation benchmarks really require higher-order sequence modelling?"
study:
  title: Transition counts against transformers (Petrov et al. 2026)
  note: >-
    Each user's last item is the test item, unless it is absent from training. A model ranks all the items that the user has
    not had. By their configuration, the transformers keep each user's second-last item for validation, while the count
    models and blend train on it. On equal data, the count models do not train on it either, and are not tuned again.
  data_size: 0.2M to 1M events, in 4 sets
  running_time: 2 min
  source: The repository of Petrov et al. 2026
  metric: ndcg@10
  tolerance: 0.001
  least_gain_percent: 1
  other_data: {split: last}
  newcomer: blend
  experiments:
    - name: beauty
      title: The count models as tuned for Beauty
      data: beauty
      runs:
        - &markov {model: markov, ties: id}
        - &beauty-rules
          {model: sequential-rules, window: 10, distance_weighting: log, model_size: 100, idf_scaling: no,
           history_length: 10, history_power: 2, ties: id}
        - &beauty-pctm
          {model: pctm, window: 10, distance_weighting: power, distance_power: 0.5, smoothing: 11250,
           popularity_power: -0.04, history_length: 50, history_decay: 0.6, head_length: 50, ties: sha256}
        - &markov-equal {<<: *markov, skip_latest: 1}
        - &beauty-rules-equal {<<: *beauty-rules, skip_latest: 1}
        - &beauty-pctm-equal {<<: *beauty-pctm, skip_latest: 1}
    - name: sports
      title: The count models as tuned for Sports
      data: sports
      runs:
        - *markov
        - &sports-rules
          {model: sequential-rules, window: 30, distance_weighting: log, idf_scaling: no, history_length: 20,
           history_power: 1, ties: id}
        - &sports-pctm
          {model: pctm, window: 10, distance_weighting: power, distance_power: 0.5, smoothing: 15000,
           popularity_power: 0, history_length: 50, history_decay: 0.7, head_length: 10, tail_weight: 0.2,
           ties: sha256}
        - *markov-equal
        - &sports-rules-equal {<<: *sports-rules, skip_latest: 1}
        - &sports-pctm-equal {<<: *sports-pctm, skip_latest: 1}
    - name: toys
      title: The count models as tuned for Toys
      data: toys
      runs:
        - *markov
        - &toys-rules
          {model: sequential-rules, window: 30, distance_weighting: log, idf_scaling: no, history_length: 10,
           history_power: 1, ties: id}
        - &toys-pctm
          {model: pctm, window: 20, distance_weighting: geometric, distance_decay: 0.7, smoothing: 15000,
           popularity_power: 0, history_length: 50, history_decay: 0.6, head_length: 7, tail_weight: 0.2,
           ties: sha256}
        - *markov-equal
        - &toys-rules-equal {<<: *toys-rules, skip_latest: 1}
        - &toys-pctm-equal {<<: *toys-pctm, skip_latest: 1}
    - name: ml-1m
      title: The count models as tuned for MovieLens 1M
      data: ml-1m
      runs:
        - *markov
        - &ml-1m-rules
          {model: sequential-rules, window: 10, distance_weighting: power, distance_power: 1, model_size: 200,
           idf_scaling: yes, history_length: 10, history_power: 2, ties: id}
        - &ml-1m-pctm
          {model: pctm, window: 20, distance_weighting: power, distance_power: 1, smoothing: 150,
           popularity_power: -0.4, history_length: 200, history_decay: 0.6, head_length: 7, tail_weight: 0.2,
           ties: sha256}
        - *markov-equal
        - &ml-1m-rules-equal {<<: *ml-1m-rules, skip_latest: 1}
        - &ml-1m-pctm-equal {<<: *ml-1m-pctm, skip_latest: 1}
  published:
    - {data: beauty, run: *markov, ndcg: 0.0492}
    - {data: beauty, run: *beauty-rules, ndcg: 0.0605}
    - {data: beauty, run: *beauty-pctm, ndcg: 0.0635}
    - {data: beauty, quoted: SASRec+, ndcg: 0.0537}
    - {data: beauty, quoted: eSASRec, ndcg: 0.0524}
    - {data: beauty, run: *markov-equal, label: Markov chain on equal data}
    - {data: beauty, run: *beauty-rules-equal, label: Sequential rules on equal data}
    - {data: beauty, run: *beauty-pctm-equal, label: PCTM on equal data}
    - {data: sports, run: *markov, ndcg: 0.0251}
    - {data: sports, run: *sports-rules, ndcg: 0.0371}
    - {data: sports, run: *sports-pctm, ndcg: 0.0368}
    - {data: sports, quoted: SASRec+, ndcg: 0.0315}
    - {data: sports, quoted: eSASRec, ndcg: 0.0324}
    - {data: sports, run: *markov-equal, label: Markov chain on equal data}
    - {data: sports, run: *sports-rules-equal, label: Sequential rules on equal data}
    - {data: sports, run: *sports-pctm-equal, label: PCTM on equal data}
    - {data: toys, run: *markov, ndcg: 0.0548}
    - {data: toys, run: *toys-rules, ndcg: 0.0730}
    - {data: toys, run: *toys-pctm, ndcg: 0.0738}
    - {data: toys, quoted: SASRec+, ndcg: 0.0575}
    - {data: toys, quoted: eSASRec, ndcg: 0.0533}
    - {data: toys, run: *markov-equal, label: Markov chain on equal data}
    - {data: toys, run: *toys-rules-equal, label: Sequential rules on equal data}
    - {data: toys, run: *toys-pctm-equal, label: PCTM on equal data}
    - {data: ml-1m, run: *markov, ndcg: 0.1240}
    - {data: ml-1m, run: *ml-1m-rules, ndcg: 0.1505}
    - {data: ml-1m, run: *ml-1m-pctm, ndcg: 0.1815}
    - {data: ml-1m, quoted: SASRec+, ndcg: 0.1662}
    - {data: ml-1m, quoted: eSASRec, ndcg: 0.1739}
    - {data: ml-1m, run: *markov-equal, label: Markov chain on equal data}
    - {data: ml-1m, run: *ml-1m-rules-equal, label: Sequential rules on equal data}
    - {data: ml-1m, run: *ml-1m-pctm-equal, label: PCTM on equal data}
  claims:
    - text: On Beauty, PCTM beats both transformers
      data: beauty
      better: *beauty-pctm
      quoted: &transformers [SASRec+, eSASRec]
    - {text: "On Beauty, it also does so on equal data", data: beauty, better: *beauty-pctm-equal, quoted: *transformers}
    - text: On Sports, PCTM beats both transformers
      data: sports
      better: *sports-pctm
      quoted: *transformers
    - {text: "On Sports, it also does so on equal data", data: sports, better: *sports-pctm-equal, quoted: *transformers}
    - text: On Toys, PCTM beats both transformers
      data: toys
      better: *toys-pctm
      quoted: *transformers
    - {text: "On Toys, it also does so on equal data", data: toys, better: *toys-pctm-equal, quoted: *transformers}
    - text: On MovieLens 1M, PCTM beats both transformers
      data: ml-1m
      better: *ml-1m-pctm
      quoted: *transformers
    - {text: "On MovieLens 1M, it also does so on equal data", data: ml-1m, better: *ml-1m-pctm-equal, quoted: *transformers}
  datasets:
    - name: beauty
      title: Beauty
      repository: RUCAIBox/CIKM2020-S3Rec
      commit: 2a81540ae18615d88ef88227b0c066e5b74781e5
      reading: {layout: lists}
      ordered: yes
      splits:
        - events:
            name: sequential/Beauty.txt
            path: data/Beauty.txt
            git_blob: a29773026846d857ec8176cb25f37b23ecf20155
          last_event: yes
          content: 5d02955fe43b7efe
    - name: sports
      title: Sports
      repository: RUCAIBox/CIKM2020-S3Rec
      commit: 2a81540ae18615d88ef88227b0c066e5b74781e5
      reading: {layout: lists}
      ordered: yes
      splits:
        - events:
            name: sequential/Sports_and_Outdoors.txt
            path: data/Sports_and_Outdoors.txt
            git_blob: 50a7023ca502b42eb0e840c603abda6e851b2018
          last_event: yes
          content: 9f2bc370cad72d65
    - name: toys
      title: Toys
      repository: RUCAIBox/CIKM2020-S3Rec
      commit: 2a81540ae18615d88ef88227b0c066e5b74781e5
      reading: {layout: lists}
      ordered: yes
      splits:
        - events:
            name: sequential/Toys_and_Games.txt
            path: data/Toys_and_Games.txt
            git_blob: 5459307b30f65949605b34d350bfad37586a1b97
          last_event: yes
          content: ba8984e13c767ba1
    - name: ml-1m
      title: MovieLens 1M
      archive: ml-1m
      reading: {layout: rows, user_column: 1, item_column: 2, time_column: 4}
      ordered: yes
      splits:
        - events: ml-1m/ratings.dat
          last_event: yes
          content: f8ce1970a5667511
