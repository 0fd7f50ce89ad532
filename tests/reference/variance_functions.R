# Mixed models with a variance function, by nlme. Run from this folder.
library(nlme)
set.seed(11)
d <- expand.grid(t = 0:3, id = 1:40)
d$x <- round(exp(rnorm(160)), 3)
d$w <- round(runif(160, 0.5, 3), 2)
d$o <- round(rnorm(160), 3)
d$y <- round(d$t + rnorm(40)[d$id] + rnorm(40, 0, 0.4)[d$id] * d$t + rnorm(160, 0, 0.7 + 0.3 * d$t), 3)
d <- d[runif(160) > 0.1, ]
d$v <- 1 / d$w
visit <- varIdent(form = ~ 1 | t)
fit <- function(fixed, random, weights, method = "REML", unit = 1) {
  control <- lmeControl(msMaxIter = 500, msTol = 1e-12, niterEM = 100)
  f <- lme(fixed, d, random, weights = weights, method = method, control = control)
  list(
    sigma = unname(attr(f$residuals, "std") * unit),
    slope = fixef(f)[["t"]], se = sqrt(vcov(f)["t", "t"]),
    tau = sqrt(getVarCov(f)[1, 1]), loglik = c(logLik(f))
  )
}
fits <- list(
  visits = fit(y ~ t, ~ 1 | id, visit),
  ml = fit(y ~ t, ~ 1 | id, visit, "ML"),
  weights = fit(I(y - o) ~ t + x, ~ 1 | id, varComb(visit, varFixed(~v)), unit = sqrt(d$w)),
  slopes = fit(y ~ t, ~ t | id, varComb(varExp(form = ~t), varExp(form = ~x)))
)
jsonlite::write_json(list(data = as.list(d), fits = fits), "variance_functions.json",
  digits = 6, auto_unbox = TRUE
)
