# A steep ordinal regression by MASS::polr, with a category's probability by the delta method.
# Run in this folder: Rscript family_parameters.R
set.seed(1)
x <- round(rnorm(300), 3)
g <- rep(0:1, 150)
y <- findInterval(15 * x + g + rlogis(300), seq(-20, 20, 5)) + 1
fit <- MASS::polr(factor(y) ~ x + g, Hess = TRUE, start = c(15, 1, seq(-20, 20, 5)),
                  control = list(reltol = 1e-14, maxit = 1000))
sixth <- function(p) plogis(p[8] - 0.15 * p[1]) - plogis(p[7] - 0.15 * p[1])
p <- c(coef(fit), fit$zeta)
slope <- sapply(seq_along(p), function(j) (sixth(replace(p, j, p[j] + 1e-6)) - sixth(p)) / 1e-6)
jsonlite::write_json(
  list(data = list(x = x, g = g, y = y), estimate = unname(coef(fit)),
       se = unname(sqrt(diag(vcov(fit)))[1:2]), sixth = unname(sixth(p)),
       sixth_se = sqrt(drop(slope %*% vcov(fit) %*% slope))),
  "family_parameters.json", digits = 8, auto_unbox = TRUE)
