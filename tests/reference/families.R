# Writes families.json: mgcv's fits of y ~ x + z to simulated data, with prior weights, for
# every family that it shares with bgam. Run from this folder: Rscript families.R
library(mgcv)
set.seed(1)
n <- 60
x <- round(runif(n, -1, 1), 3)
z <- round(runif(n, -1, 1), 3)
w <- sample(c(0.5, 1, 2, 3), n, replace = TRUE)
eta <- 0.6 + 0.8 * x

record <- function(fit, y, extras, status = NULL, weights = w) {
  list(
    y = y, weights = weights, status = status, extras = extras,
    eta = unname(as.matrix(fit$linear.predictors)), se = unname(sqrt(diag(fit$Vp))),
    deviance = fit$deviance, loglik = as.numeric(logLik(fit)), reml = unname(fit$gcv.ubre),
    residuals = as.numeric(residuals(fit, "deviance"))
  )
}
reml <- function(y, family) gam(y ~ x + z, family = family, weights = w, method = "REML")
theta <- function(fit) fit$family$getTheta(TRUE)
cases <- list()

y <- round(rnorm(n, eta, 0.5), 4)
fit <- reml(y, gaussian())
cases$gaussian <- record(fit, y, list(sigma = sqrt(fit$reml.scale)))

status <- (y > 1.2) - (y < 0)
y <- pmin(pmax(y, 0), 1.2)
fit <- reml(cbind(y, ifelse(status == 0, y, status * Inf)), cnorm())
cases$censored_gaussian <- record(fit, y, list(sigma = theta(fit)), status)

y <- rpois(n, exp(eta + 1))
cases$poisson <- record(reml(y, poisson()), y, NULL)

trials <- sample(1:9, n, replace = TRUE)
y <- rbinom(n, trials, plogis(eta)) / trials
fit <- gam(y ~ x + z, family = binomial("cloglog"), weights = trials, method = "REML")
cases$binomial <- record(fit, y, NULL, weights = trials)

y <- round(rgamma(n, 3, 3 / exp(eta)), 4)
fit <- reml(y, Gamma("log"))
cases$gamma <- record(fit, y, list(shape = 1 / fit$reml.scale))

y <- rnbinom(n, size = 2, mu = exp(eta + 1))
fit <- reml(y, nb())
cases$negative_binomial <- record(fit, y, list(theta = theta(fit)))

y <- round(rbeta(n, 9 * plogis(eta), 9 * plogis(-eta)), 4)
fit <- reml(y, betar())
cases$beta <- record(fit, y, list(phi = theta(fit)))

y <- round(eta + 0.4 * rt(n, 4), 4)
fit <- reml(y, scat())
cases$student_t <- record(fit, y, list(nu = theta(fit)[1], sigma = theta(fit)[2]))

y <- round(rTweedie(exp(eta), p = 1.4, phi = 1.5), 4)
fit <- reml(y, tw())
cases$tweedie <- record(fit, y, list(power = theta(fit), phi = fit$scale))

y <- findInterval(eta + rlogis(n), c(-1, 0.3, 1.5)) + 1
fit <- reml(y, ocat(R = 4))
cases$ordinal <- record(fit, y, list(cutpoints = theta(fit)))

# A formula for the scale. These families take no weights.
both <- list(y ~ x, ~z)
y <- round(rnorm(n, eta, exp(z)), 4)
fit <- gam(both, family = gaulss(b = 0))
varying <- list(gaussian = record(fit, y, list(sigma = 1 / fitted(fit)[, 2]), weights = NULL))
y <- round(rgamma(n, exp(1 + z), exp(1 + z - eta)), 4)
fit <- gam(both, family = gammals())
varying$gamma <- record(fit, y, list(shape = exp(-fitted(fit)[, 2])), weights = NULL)

version <- as.character(packageVersion("mgcv"))
out <- list(mgcv = version, x = x, z = z, cases = cases, varying = varying)
jsonlite::write_json(out, "families.json", digits = I(10), auto_unbox = TRUE, null = "null")
