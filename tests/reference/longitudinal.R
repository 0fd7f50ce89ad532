# Reference values for tests/correlation/ and tests/test_gee.py, from nlme, mgcv, lme4 and geepack.
# The data are simulated here, and stored with the results. Run in this folder:
#   Rscript longitudinal.R
suppressMessages({library(mgcv); library(lme4); library(geepack); library(jsonlite)})
set.seed(1)

# 40 subjects and 8 visits, a sixth of them missed; `hour` is an irregular time.
d <- expand.grid(visit = 1:8, id = 1:40)
n <- nrow(d)
d$arm <- ifelse(d$id %% 2 == 0, "a", "b")
d$x <- round(runif(n), 3)
d$hour <- round(2 * d$visit + runif(n, -0.9, 0.9), 3)
serial <- c(replicate(40, arima.sim(list(ar = c(0.7, -0.2), ma = 0.3), 8)))
subject <- rnorm(40)[d$id]
d$y <- round(sin(5 * d$x) + 0.5 * (d$arm == "b") + 1.6 * subject + serial + rnorm(n, 0, 0.5), 3)
eta <- 0.6 * subject + 0.4 * serial + 0.8 * d$x - 0.1 * d$visit
d$trials <- sample(2:6, n, replace = TRUE)
d$event <- rbinom(n, 1, plogis(2 * eta))
d$share <- rbinom(n, d$trials, plogis(eta)) / d$trials
d$count <- rpois(n, d$trials * exp(eta))
d$cost <- round(rgamma(n, 4, 4 / exp(1 + eta / 2)), 3)
d <- d[runif(n) > 1 / 6, ]
d$quarter <- (d$visit - 1) %% 4 + 1
d$half <- (d$visit - 1) %/% 4
d$run <- 2 * d$id + d$half

structures <- list(
  ar1 = corAR1(0.3, ~ visit | id),
  ar2 = corARMA(c(0.3, 0), ~ visit | id, p = 2),
  ma2 = corARMA(c(0.3, 0.1), ~ visit | id, q = 2),
  arma11 = corARMA(c(0.3, 0.1), ~ visit | id, p = 1, q = 1),
  exponential = corExp(2, ~ hour | id),
  exponential_nugget = corExp(c(4, 0.2), ~ hour | id, nugget = TRUE),
  gaussian = corGaus(0.5, ~ hour | id),
  gaussian_nugget = corGaus(c(4, 0.2), ~ hour | id, nugget = TRUE),
  compound = corCompSymm(0.3, ~ 1 | run),
  unstructured = corSymm(form = ~ quarter | run)
)
control <- lmeControl(msMaxIter = 500, niterEM = 0, msTol = 1e-12)
describe <- function(fit, beta, covariance) list(
  correlation = I(unname(coef(fit$modelStruct$corStruct, unconstrained = FALSE))),
  sigma = fit$sigma, beta = unname(beta), se = unname(sqrt(diag(covariance))),
  loglik = as.numeric(logLik(fit))
)
errors <- lapply(structures, function(structure) {
  plain <- gls(y ~ arm + x, d, structure, method = "ML")
  # Within a run, the two structures without a time scale are nested in the subject.
  nested <- class(structure)[1] %in% c("corCompSymm", "corSymm")
  if (nested) {
    attr(structure, "formula") <- if (inherits(structure, "corSymm")) ~ quarter | id / run else ~ 1 | id / run
  }
  smooth <- gamm(y ~ arm + s(x, k = 8), random = list(id = ~1), correlation = structure,
                 data = d, method = "REML", control = control)
  sds <- suppressWarnings(as.numeric(VarCorr(smooth$lme)[, "StdDev"]))
  list(
    gls = describe(plain, coef(plain), vcov(plain)),
    gamm = c(describe(smooth$lme, fixef(smooth$lme)[1:2], vcov(smooth$lme)[1:2, 1:2]),
             list(subject_sd = sds[length(sds) - 1], fitted = unname(c(fitted(smooth$gam))[1:20])))
  )
})

mixed <- lmer(y ~ factor(visit) * arm + (1 | id), d)
baseline <- list(beta = unname(fixef(mixed))[1], sigma = sigma(mixed),
                 subject_sd = attr(VarCorr(mixed)$id, "stddev")[[1]],
                 fitted = unname(fitted(mixed))[1:20])

models <- list(
  gaussian = list(y ~ arm + x, gaussian(), rep(1, nrow(d))),
  binary = list(event ~ arm + x + visit, binomial(), rep(1, nrow(d))),
  proportion = list(share ~ arm + x, binomial("probit"), d$trials),
  poisson = list(count ~ arm + x + offset(log(trials)), poisson(), rep(1, nrow(d))),
  gamma = list(cost ~ arm + x, Gamma("log"), rep(1, nrow(d)))
)
workings <- c(independence = "independence", exchangeable = "exchangeable", ar1 = "ar1")
equations <- lapply(models, function(model) lapply(workings, function(working) {
  d$w <- model[[3]]
  fit <- geeglm(model[[1]], model[[2]], d, weights = w, id = id, waves = visit, corstr = working,
                control = geese.control(epsilon = 1e-12, maxit = 200))
  list(beta = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))),
       alpha = sum(fit$geese$alpha), scale = unname(fit$geese$gamma))
}))

versions <- sapply(c("nlme", "mgcv", "lme4", "geepack"), \(p) format(packageVersion(p)), simplify = FALSE)
write_json(list(versions = versions, errors = errors, mixed = baseline, gee = equations, data = as.list(d)),
           "longitudinal.json", auto_unbox = TRUE, digits = 9)
