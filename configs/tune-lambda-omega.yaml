# The paper's search for lambda_omega, for `ursim tune`. The paper gives only its winner, -0.6 a rating.
model: baseline
profile: w-biased
omega: paper
lambda_omega_share: [-0.95, -0.9, -0.8, -0.7, -0.6, -0.5, -0.4, -0.2, 0]
