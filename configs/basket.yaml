# Li et al. (2023), "A Next Basket Recommendation Reality Check"
include_seen: yes
study:
  title: Frequency and neighbours against neural next-basket models (Li et al. 2023)
  note: >-
    Each user's last basket is the test set, and items that were bought before can be recommended again. The paper gives
    means over five unseeded draws of 20% of the users, with a standard error near 0.002, so a value matches within twice
    that. Here every user is tested once. TIFU-KNN is run on five folds of the users, and finds its neighbours among 72% of
    them, as in the paper. The other models are fitted on all the users' histories.
  data_size: 0.6M to 2.5M events, in 3 sets
  running_time: 2 min
  source: Li et al. 2023 (second-hand)
  metric: recall@10
  tolerance: 0.004
  least_gain_percent: 1
  other_data: {split: last}
  newcomer: blend
  experiments:
    - name: tafeng
      title: The frequency models on TaFeng
      data: tafeng
      runs: &frequency
        - &global {model: recent-popularity, period: all}
        - &personal {model: user-frequency, period: all, fill: no, frequency_ties: first}
        - &filled {model: user-frequency, period: all, fill: yes, frequency_ties: first}
    - name: tafeng-folds
      title: TIFU-KNN as tuned for TaFeng
      data: tafeng-folds
      runs:
        - &tafeng-tifu {model: tifu-knn, k: 300, basket_groups: 7, basket_decay: 0.9, group_decay: 0.7, own_weight: 0.7}
    - name: dunnhumby
      title: The frequency models on Dunnhumby
      data: dunnhumby
      runs: *frequency
    - name: dunnhumby-folds
      title: TIFU-KNN as tuned for Dunnhumby
      data: dunnhumby-folds
      runs:
        - &dunnhumby-tifu {model: tifu-knn, k: 900, basket_groups: 3, basket_decay: 0.9, group_decay: 0.6, own_weight: 0.2}
    - name: instacart
      title: The frequency models on Instacart
      data: instacart
      runs: *frequency
    - name: instacart-folds
      title: TIFU-KNN as tuned for Instacart
      data: instacart-folds
      runs:
        - &instacart-tifu {model: tifu-knn, k: 900, basket_groups: 3, basket_decay: 0.9, group_decay: 0.7, own_weight: 0.9}
  published:
    - {data: tafeng, run: *global, label: G-TopFreq, recall: 0.0831}
    - {data: tafeng, run: *personal, label: P-TopFreq, recall: 0.1069}
    - {data: tafeng, run: *filled, label: GP-TopFreq, recall: 0.1211}
    - {data: tafeng, quoted: UP-CF, recall: 0.1249}
    - {data: tafeng, quoted: DNNTSP, recall: 0.1526}
    - {data: tafeng, quoted: Sets2Sets, recall: 0.1349}
    - {data: tafeng, quoted: Dream, recall: 0.1134}
    - {data: tafeng-folds, run: *tafeng-tifu, recall: 0.1251}
    - {data: dunnhumby, run: *global, label: G-TopFreq, recall: 0.0982}
    - {data: dunnhumby, run: *personal, label: P-TopFreq, recall: 0.2319}
    - {data: dunnhumby, run: *filled, label: GP-TopFreq, recall: 0.2356}
    - {data: dunnhumby, quoted: UP-CF, recall: 0.2428}
    - {data: dunnhumby, quoted: DNNTSP, recall: 0.2404}
    - {data: dunnhumby, quoted: Sets2Sets, recall: 0.1691}
    - {data: dunnhumby, quoted: Dream, recall: 0.0950}
    - {data: dunnhumby, quoted: Beacon, recall: 0.0995}
    - {data: dunnhumby, quoted: CLEA, recall: 0.1552}
    - {data: dunnhumby-folds, run: *dunnhumby-tifu, recall: 0.2396}
    - {data: instacart, run: *global, label: G-TopFreq, recall: 0.0710}
    - {data: instacart, run: *personal, label: P-TopFreq, recall: 0.3260}
    - {data: instacart, run: *filled, label: GP-TopFreq, recall: 0.3269, uncapped_ndcg: 0.3383}
    - {data: instacart, quoted: UP-CF, recall: 0.3506}
    - {data: instacart, quoted: DNNTSP, recall: 0.3330}
    - {data: instacart, quoted: Sets2Sets, recall: 0.2125}
    - {data: instacart, quoted: Dream, recall: 0.0712}
    - {data: instacart-folds, run: *instacart-tifu, recall: 0.3601}
  claims:
    - {text: "On TaFeng, GP-TopFreq beats Dream", data: tafeng, better: *filled, quoted: [Dream]}
    - text: On TaFeng, TIFU-KNN beats the neural models
      data: tafeng-folds
      better: *tafeng-tifu
      quoted: [DNNTSP, Sets2Sets, Dream]
    - {text: "On Dunnhumby, GP-TopFreq beats Dream", data: dunnhumby, better: *filled, quoted: [Dream]}
    - text: On Dunnhumby, TIFU-KNN beats the neural models
      data: dunnhumby-folds
      better: *dunnhumby-tifu
      quoted: [DNNTSP, Sets2Sets, Dream, Beacon, CLEA]
    - {text: "On Instacart, GP-TopFreq beats Dream", data: instacart, better: *filled, quoted: [Dream]}
    - text: On Instacart, TIFU-KNN beats the neural models
      data: instacart-folds
      better: *instacart-tifu
      quoted: [DNNTSP, Sets2Sets, Dream]
  datasets:
    - &tafeng
      name: tafeng
      title: TaFeng
      repository: liming-7/A-Next-Basket-Recommendation-Reality-Check
      commit: ca1a58e84189998f971c0b781541d9101ec094f1
      reading: &columns {user_column: user_id, item_column: product_id, time_column: order_number}
      ordered: yes
      splits:
        - &tafeng-files
          events:
            name: basket/tafeng_history.csv
            path: dataset/tafeng_history.csv
            git_blob: ffe362bd2bc5929ee4ed47d9fac11243a55d604a
          test:
            name: basket/tafeng_future.csv
            path: dataset/tafeng_future.csv
            git_blob: 98aa412cb68a65b7e07d7fcd392cd7c4eeb59985
          content: 1c8b3342daf73ca4
    - <<: *tafeng
      name: tafeng-folds
      title: TaFeng (5 folds)
      variant_of: tafeng
      splits:
        - {<<: *tafeng-files, user_fold: {folds: 5, index: 0, validation_share: 0.08}, content: 482135244dbe9a85}
        - {<<: *tafeng-files, user_fold: {folds: 5, index: 1, validation_share: 0.08}, content: 1dcff2ba101187ac}
        - {<<: *tafeng-files, user_fold: {folds: 5, index: 2, validation_share: 0.08}, content: 70841cb18513bc45}
        - {<<: *tafeng-files, user_fold: {folds: 5, index: 3, validation_share: 0.08}, content: 4ea7ca0d6c546ffa}
        - {<<: *tafeng-files, user_fold: {folds: 5, index: 4, validation_share: 0.08}, content: e836d2276b7117cf}
    - &dunnhumby
      name: dunnhumby
      title: Dunnhumby
      repository: liming-7/A-Next-Basket-Recommendation-Reality-Check
      commit: ca1a58e84189998f971c0b781541d9101ec094f1
      reading: *columns
      ordered: yes
      splits:
        - &dunnhumby-files
          events:
            name: basket/dunnhumby_history.csv
            path: dataset/dunnhumby_history.csv
            git_blob: 373d10979419a2cd5b6b9ea394931c5936f2598f
          test:
            name: basket/dunnhumby_future.csv
            path: dataset/dunnhumby_future.csv
            git_blob: 26f66702fdf808f44bc4c15c28c6cab232ea5b48
          content: 43054e5a12e0ac2d
    - <<: *dunnhumby
      name: dunnhumby-folds
      title: Dunnhumby (5 folds)
      variant_of: dunnhumby
      splits:
        - {<<: *dunnhumby-files, user_fold: {folds: 5, index: 0, validation_share: 0.08}, content: c8b3e8785bca4317}
        - {<<: *dunnhumby-files, user_fold: {folds: 5, index: 1, validation_share: 0.08}, content: 2b4f4804f3950f67}
        - {<<: *dunnhumby-files, user_fold: {folds: 5, index: 2, validation_share: 0.08}, content: f467ec1aab337d5e}
        - {<<: *dunnhumby-files, user_fold: {folds: 5, index: 3, validation_share: 0.08}, content: 450b91115a0b40c4}
        - {<<: *dunnhumby-files, user_fold: {folds: 5, index: 4, validation_share: 0.08}, content: cb4869e34bb1b68f}
    - &instacart
      name: instacart
      title: Instacart
      repository: liming-7/A-Next-Basket-Recommendation-Reality-Check
      commit: ca1a58e84189998f971c0b781541d9101ec094f1
      reading: *columns
      ordered: yes
      splits:
        - &instacart-files
          events:
            name: basket/instacart_history.csv
            path: dataset/instacart_history.csv
            git_blob: 122cf19a577d705dc0e94a8d7b1a2c1275b8baba
          test:
            name: basket/instacart_future.csv
            path: dataset/instacart_future.csv
            git_blob: 7fdd503030844201cf8c03d6b02277cc35b3c719
          content: c1189c2c79cbd103
    - <<: *instacart
      name: instacart-folds
      title: Instacart (5 folds)
      variant_of: instacart
      splits:
        - {<<: *instacart-files, user_fold: {folds: 5, index: 0, validation_share: 0.08}, content: 3438559255672692}
        - {<<: *instacart-files, user_fold: {folds: 5, index: 1, validation_share: 0.08}, content: 77f23bafe36220c5}
        - {<<: *instacart-files, user_fold: {folds: 5, index: 2, validation_share: 0.08}, content: dbf3397a99768b36}
        - {<<: *instacart-files, user_fold: {folds: 5, index: 3, validation_share: 0.08}, content: 2614b2e985ad3f7a}
        - {<<: *instacart-files, user_fold: {folds: 5, index: 4, validation_share: 0.08}, content: 3da2994356182295}
