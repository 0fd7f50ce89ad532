# Fits of the hurdle, beta-binomial, sinh-arcsinh, ordinal and multinomial families to real data.
# From the repository root: Rscript tests/reference/more_families.R
suppressMessages({
  library(glmmTMB)
  library(gamlss)
  library(mgcv)
})

# The README beside these files gives their sources.
folder <- "tests/reference/parity_data"
added <- list(
  abdom = gamlss.data::abdom,
  BEPS = carData::BEPS[c("vote", "age", "Blair", "Europe")],
  Blackmore = carData::Blackmore,
  Boston = MASS::Boston[c("zn", "dis", "rm")],
  rotifer = MASS::rotifer,
  Womenlf = carData::Womenlf[c("partic", "hincome", "children")]
)
for (name in names(added)) {
  write.csv(added[[name]], file.path(folder, paste0(name, ".csv")), row.names = FALSE, quote = FALSE)
}

cases <- list()
# `fit` gives the coefficients and any standard errors in bgam's order, or else `link`: the linear
# predictors at the rows `at`. It may give other parameters, and the log-likelihood.
add <- function(data, family, formula, peer, fit, ...) {
  d <- read.csv(file.path(folder, paste0(data, ".csv")), stringsAsFactors = TRUE)
  if (data == "housing") d$Sat <- factor(d$Sat, c("Low", "Medium", "High"))
  case <- c(list(data = data, family = family, formula = I(formula), options = list(...)), fit(d))
  cases[[paste(c(family, list(...)$link, data, peer), collapse = ", ")]] <<- case
}
tmb <- function(m, ..., parts = c("cond", "zi")) list(
  coefficients = unname(unlist(fixef(m)[parts])),
  se = unname(unlist(lapply(vcov(m)[parts], function(v) sqrt(diag(v))))),
  parameters = list(...), loglik = as.numeric(logLik(m))
)
lss <- function(m, ..., parts) list(
  coefficients = unname(unlist(lapply(parts, function(p) coef(m, p)))),
  parameters = list(...), loglik = as.numeric(logLik(m))
)
slow <- gamlss.control(c.crit = 1e-9, n.cyc = 5000, trace = FALSE)
links <- function(m, d, sign = 1) {
  at <- round(seq(1, nrow(d), length.out = 12))
  p <- predict(m, d[at, ], se.fit = TRUE)
  list(at = at - 1, link = t(as.matrix(p$fit)) * sign, link_se = t(as.matrix(p$se.fit)))
}

add("cbpp", "beta_binomial", "cbind(incidence, size - incidence) ~ C(period)", "glmmTMB", function(d) {
  m <- glmmTMB(cbind(incidence, size - incidence) ~ factor(period), d, betabinomial)
  tmb(m, phi = sigma(m), parts = "cond")
})
add("rotifer", "beta_binomial", c("cbind(pm.y, pm.tot - pm.y) ~ density", "phi ~ density"), "glmmTMB", function(d) {
  d$u <- (d$density - 1.045) * 50
  m <- glmmTMB(cbind(pm.y, pm.tot - pm.y) ~ u, d, betabinomial("probit"), dispformula = ~u)
  back <- kronecker(diag(2), rbind(c(1, -1.045 * 50), c(0, 50)))
  list(
    coefficients = drop(back %*% unlist(fixef(m))), loglik = as.numeric(logLik(m)),
    se = sqrt(diag(back %*% vcov(m, full = TRUE) %*% t(back)))
  )
}, link = "probit")

# The exact likelihood of a random intercept, by the trapezoid rule. `density` takes the linear
# predictor and the family's one parameter.
mixed <- function(X, group, density, names) {
  z <- seq(-7, 7, 0.05)
  loss <- function(b) {
    eta <- outer(drop(X %*% b[-(1:2)]), exp(b[2]) * z, "+")
    -sum(log(exp(rowsum(matrix(density(eta, exp(b[1])), nrow(X)), group)) %*% dnorm(z) * 0.05))
  }
  best <- nlminb(c(2, rep(0, 1 + ncol(X))), loss)
  list(parameters = as.list(setNames(exp(best$par[1:2]), names)), marginal = -best$objective)
}
add("cbpp", "beta_binomial", "cbind(incidence, size - incidence) ~ 1 + (1 | period)", "quadrature", function(d)
  mixed(model.matrix(~1, d), d$period, function(eta, phi) {
    a <- phi * plogis(eta)
    b <- phi * plogis(-eta)
    lchoose(d$size, d$incidence) + lbeta(a + d$incidence, b + d$size - d$incidence) - lbeta(a, b)
  }, c("phi", "tau[(1|period)]")))

for (family in c("hurdle_poisson", "hurdle_negative_binomial")) {
  kind <- if (family == "hurdle_poisson") truncated_poisson else truncated_nbinom2
  report <- function(m) if (family == "hurdle_poisson") tmb(m) else tmb(m, theta = sigma(m))
  add("quine", family, c("Days ~ Eth + Age", "hu ~ Eth"), "glmmTMB",
      function(d) report(glmmTMB(Days ~ Eth + Age, d, kind, ziformula = ~Eth)))
  add("epil", family, c("y ~ trt + lage + offset(log(base))", "hu ~ lbase"), "glmmTMB",
      function(d) report(glmmTMB(y ~ trt + lage + offset(log(base)), d, kind, ziformula = ~lbase)))
}
add("grouseticks", "hurdle_negative_binomial", "TICKS ~ C(YEAR) + (1 | BROOD)", "quadrature", function(d) {
  hu <- mean(d$TICKS == 0)
  mixed(model.matrix(~ factor(YEAR), d), d$BROOD, function(eta, theta) {
    kept <- pnbinom(0, theta, mu = exp(eta), lower.tail = FALSE, log.p = TRUE)
    above <- dnbinom(d$TICKS, theta, mu = exp(eta), log = TRUE) - kept + log1p(-hu)
    (d$TICKS > 0) * above + (d$TICKS == 0) * log(hu)
  }, c("theta", "tau[(1|BROOD)]"))
})
# Its zeros have another link, and do not bear on the counts.
add("epil", "hurdle_poisson", c("y ~ trt + s(lbase, k=6)", "hu ~ 1"), "mgcv",
    function(d) lapply(links(gam(list(y ~ trt + s(lbase, k = 6), ~1), ziplss(), d), d),
                       function(x) if (is.matrix(x)) x[1, , drop = FALSE] else x))

amounts <- list(
  Blackmore = list(exercise ~ age * group, ~ age + group, ~group),
  Boston = list(zn ~ log(dis) + rm, ~ log(dis), ~rm)
)
for (data in names(amounts)) {
  f <- amounts[[data]]
  text <- c(deparse(f[[1]]), paste("hu", deparse(f[[2]])))
  add(data, "hurdle_gamma", text, "glmmTMB", function(d) {
    m <- glmmTMB(f[[1]], d, ziGamma("log"), ziformula = f[[2]])
    tmb(m, shape = 1 / sigma(m)^2)
  })
  # The likelihood is a product of two, and glmmTMB's lognormal has other parameters.
  add(data, "hurdle_lognormal", c(text, paste("sigma", deparse(f[[3]]))), "gamlss", function(d) {
    d$zero <- as.numeric(d[[all.vars(f[[1]])[1]]] == 0)
    zeros <- gamlss(update(f[[2]], zero ~ .), data = d, family = BI, control = slow)
    rest <- gamlss(f[[1]], f[[3]], data = d[d$zero == 0, ], family = LOGNO, control = slow)
    list(coefficients = unname(c(coef(rest), coef(zeros), coef(rest, "sigma"))),
         loglik = as.numeric(logLik(zeros) + logLik(rest)))
  })
}

sinh_arcsinh <- function(m) lss(m, tail = exp(unname(coef(m, "tau"))), parts = c("mu", "sigma", "nu"))
add("abdom", "shash", c("y ~ x + I(x^2)", "sigma ~ x", "skew ~ x"), "gamlss", function(d)
  sinh_arcsinh(gamlss(y ~ x + I(x^2), ~x, ~x, data = d, family = SHASHo2, control = slow)))
add("GAGurine", "shash", c("GAG ~ log(Age + 1)", "sigma ~ Age", "skew ~ 1"), "gamlss", function(d)
  sinh_arcsinh(gamlss(GAG ~ log(Age + 1), ~Age, data = d, family = SHASHo2, control = slow)))
add("abdom", "shash", c("y ~ s(x)", "sigma ~ s(x, k=5)", "skew ~ 1", "tail ~ 1"), "mgcv", function(d)
  links(gam(list(y ~ s(x), ~ s(x, k = 5), ~1, ~1), shash(b = 0, phiPen = 0), d), d))
add("GAGurine", "shash", c("GAG ~ s(Age)", "sigma ~ s(Age, k=5)", "skew ~ Age", "tail ~ 1"), "mgcv", function(d)
  links(gam(list(GAG ~ s(Age), ~ s(Age, k = 5), ~Age, ~1), shash(b = 0, phiPen = 0), d), d))

# bgam's first cutpoint is -1, and its intercept makes up for that.
cumulative <- function(m) list(
  coefficients = unname(c(-1 - m$zeta[1], coef(m))), loglik = as.numeric(logLik(m)),
  se = unname(sqrt(diag(vcov(m)))[c(length(coef(m)) + 1, seq_along(coef(m)))]),
  probabilities = unname(fitted(m)[1:5, ])
)
exact <- list(reltol = 1e-14)
for (link in c("probit", "cloglog")) {
  add("housing", "ordinal", "Sat ~ Infl + Type + Cont", "MASS", function(d) cumulative(
    MASS::polr(Sat ~ Infl + Type + Cont, d, Freq, method = link, Hess = TRUE, control = exact)
  ), link = link, weights = "Freq")
  add("BEPS", "ordinal", "Blair ~ vote + Europe", "MASS", function(d) cumulative(
    MASS::polr(factor(Blair) ~ vote + Europe, d, method = link, Hess = TRUE, control = exact)
  ), link = link)
}

categories <- function(m) list(
  coefficients = as.vector(t(coef(m))), se = unname(sqrt(diag(vcov(m)))),
  loglik = as.numeric(logLik(m)), probabilities = unname(fitted(m)[1:5, ])
)
add("housing", "multinomial", "Sat ~ Infl + Type + Cont", "nnet", function(d) categories(
  nnet::multinom(Sat ~ Infl + Type + Cont, d, Freq, reltol = 1e-14, trace = FALSE, Hess = TRUE)
), weights = "Freq")
add("Womenlf", "multinomial", "partic ~ hincome + children", "nnet", function(d) categories(
  nnet::multinom(partic ~ hincome + children, d, reltol = 1e-14, trace = FALSE, Hess = TRUE)
))
add("BEPS", "multinomial", "vote ~ s(age) + s(Europe, k=6)", "mgcv", function(d) {
  d$y <- as.integer(d$vote) - 1
  links(gam(list(y ~ s(age) + s(Europe, k = 6), ~ s(age) + s(Europe, k = 6)), multinom(K = 2), d), d)
})
add("Womenlf", "multinomial", c("partic ~ children + s(hincome)", "parttime ~ children"), "mgcv", function(d) {
  d$y <- as.integer(d$partic) - 1
  links(gam(list(y ~ children + s(hincome), ~children), multinom(K = 2), d), d)
})

peers <- c("gamlss", "glmmTMB", "MASS", "mgcv", "nnet")
versions <- as.list(sapply(peers, function(p) as.character(packageVersion(p))))
json <- function(x) jsonlite::toJSON(x, auto_unbox = TRUE, digits = I(9))
lines <- paste0('"', names(cases), '": ', sapply(cases, json), collapse = ",\n")
writeLines(paste0('{"versions": ', json(versions), ', "cases": {\n', lines, "\n}}"),
           "tests/reference/more_families.json")
