# Reference fits of tensor products with a bs="re" margin, by mgcv on simulated data.
# Run from the repository's root: Rscript tests/reference/random_margins.R
suppressMessages({library(mgcv); library(jsonlite)})
set.seed(1)
n <- 280
data <- data.frame(
  x = round(runif(n), 3), z = round(runif(n), 3), id = factor(sprintf("s%02d", rep(1:14, 20))),
  site = factor(sample(c("p", "q", "r"), n, TRUE)), arm = factor(sample(c("a", "b"), n, TRUE)))
data$stage <- ordered(data$arm)
eta <- with(data, sin(6 * x) + rnorm(14)[id] + rnorm(14, 0, 2)[id] * (x - 0.5) +
              rnorm(14, 0, 0.7)[id] * cos(6 * x) + rnorm(14)[id] * z +
              rnorm(42, 0, 0.5)[interaction(id, site)] + rnorm(28, 0, 0.5)[interaction(id, arm)])
data$y <- round(eta + rnorm(n, 0, 0.3), 3)
data$count <- rpois(n, exp(1.5 + eta / 2))

case <- function(formula, family = "gaussian") {
  fit <- gam(as.formula(formula), family, data, method = "REML")
  predicted <- predict(fit, data[1:20, ], se.fit = TRUE)
  list(formula = formula, family = family, edf = sum(fit$edf), score = fit$gcv.ubre[[1]],
       eta = as.vector(predicted$fit), se = as.vector(predicted$se.fit))
}
cases <- list(
  case('y ~ s(x) + ti(id, bs="re") + ti(id, x, bs=c("re","cr"), k=c(14,5))'),
  case('y ~ s(x) + te(x, id, bs=c("cr","re"))'),
  case('count ~ s(x) + te(x, id, bs=c("tp","re"))', "poisson"),
  case('y ~ s(x) + te(x, id, z, bs=c("cr","re","cr"), k=c(4,14,3))'),
  case('y ~ s(x) + te(id, site, x, bs=c("re","re","cr"), k=4)'),
  case('y ~ s(x) + s(id, bs="re") + ti(id, site, bs="re")'),
  case('y ~ s(x) + te(x, id, bs=c("cr","re"), by=z)'),
  case('y ~ arm + s(x) + te(x, id, bs=c("cr","re"), k=4, by=arm)'),
  case('y ~ arm + s(x) + te(x, id, bs=c("cr","re")) + te(x, id, bs=c("cr","re"), by=stage)'))
write_json(list(mgcv = as.character(packageVersion("mgcv")), data = data, cases = cases),
           "tests/reference/random_margins.json", dataframe = "columns", digits = I(7),
           auto_unbox = TRUE)
