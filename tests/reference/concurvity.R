# Concurvity and residuals from mgcv, on simulated data. Run from the repository's root.
library(mgcv)
set.seed(1)
n <- 120
d <- data.frame(x = runif(n), w = rnorm(n), g = factor(rep(c("a", "b"), n / 2)),
                id = factor(sprintf("s%02d", rep(1:12, each = 10))), trials = rpois(n, 6) + 1)
d$z <- d$x^2 + rnorm(n) * 0.15
d[c("x", "w", "z")] <- round(d[c("x", "w", "z")], 4)
eta <- sin(5 * d$x) + d$z^2 + 0.3 * d$w + rnorm(12)[d$id] * 0.3
d$y <- round(eta + rnorm(n) * 0.3, 4)
d$count <- rpois(n, exp(eta))
d$share <- rbinom(n, d$trials, plogis(eta)) / d$trials
d$size <- round(rgamma(n, 5, 5 / exp(eta)), 4)

rows <- function(m) setNames(lapply(seq_len(ncol(m)), function(j) unname(m[, j])), colnames(m))
overlap <- lapply(c(
  "y ~ s(x) + s(z)",
  "y ~ w + g + s(x, bs='cr') + s(z, bs='ps')",
  "y ~ g + s(x, by=g, k=6) + s(z)",
  "y ~ te(x, w, k=4) + s(z)"
), function(f) {
  fit <- gam(as.formula(f), data = d, method = "REML")
  list(formula = f, full = rows(concurvity(fit)), worst = rows(concurvity(fit, FALSE)$worst),
       estimate = rows(concurvity(fit, FALSE)$estimate))
})

families <- list(y = gaussian(), count = poisson(), share = binomial(), size = Gamma("log"))
kinds <- c("deviance", "pearson", "response")
residual <- lapply(names(families), function(y) {
  f <- paste(y, "~ s(x) + w")
  fit <- gam(as.formula(f), families[[y]], d, weights = trials, method = "REML")
  c(list(formula = f, family = tolower(families[[y]]$family)),
    sapply(kinds, function(kind) unname(residuals(fit, kind))[1:20], simplify = FALSE))
})

jsonlite::write_json(
  list(mgcv = as.character(packageVersion("mgcv")), data = as.list(d), concurvity = overlap,
       residuals = residual),
  "tests/reference/concurvity.json", auto_unbox = TRUE, digits = 8)
