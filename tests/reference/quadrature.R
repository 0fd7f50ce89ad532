# Reference values for tests/engines/test_integration.py, from lme4's 25-point adaptive quadrature.
# Run from this folder.
suppressMessages({library(lme4); library(jsonlite)})

data <- transform(toenail, outcome = as.integer(outcome == "none or mild"))
fit <- glmer(outcome ~ treatment * time + (1 | patientID), data, binomial, nAGQ = 25)
write_json(
  list(
    lme4 = format(packageVersion("lme4")), estimate = unname(fixef(fit)),
    se = unname(sqrt(diag(vcov(fit)))), tau = unname(getME(fit, "theta")),
    loglik = as.numeric(logLik(fit))
  ),
  "quadrature.json", auto_unbox = TRUE, digits = 6
)
