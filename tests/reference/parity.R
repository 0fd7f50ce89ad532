# Fits the models of parity_models.R and writes parity.json, one model a line.
# From the repository root: Rscript tests/reference/parity.R

suppressMessages({library(mgcv); library(lme4); library(jsonlite)})
invisible(Sys.setlocale("LC_COLLATE", "C"))
# These tolerances are near rounding error, so mgcv warns of failed steps at some optima. Its
# defaults stop short: on select_normal, at a REML score that is worse by 9.
tight <- gam.control(epsilon = 1e-10, maxit = 500, mgcv.tol = 1e-12, newton = list(conv.tol = 1e-10))
lines <- character()

read_data <- function(name) {
  paths <- file.path(c("tests/reference/parity_data", "bgam/datasets/data"), paste0(name, ".csv"))
  read.csv(paths[file.exists(paths)][1], stringsAsFactors = TRUE)
}
spread_rows <- function(rows) rows[round(seq(1, length(rows), length.out = 12))]

record <- function(name, ...) {
  fields <- Filter(length, list(...))
  text <- toJSON(fields, auto_unbox = TRUE, digits = I(7))
  lines[[name]] <<- sprintf('"%s": %s', name, text)
}

r_family <- function(family, link) {
  maker <- switch(family,
    gaussian = , lognormal = gaussian, binomial = binomial, poisson = poisson, gamma = Gamma,
    negative_binomial = nb, beta = betar, student_t = scat, tweedie = tw
  )
  if (is.null(link) && family == "gamma") link <- "log"
  do.call(maker, as.list(c(link = link)))
}

# The family's own parameters, under bgam's names.
extras <- function(fit, family) {
  theta <- if (!is.null(fit$family$getTheta)) unname(fit$family$getTheta(TRUE))
  if (inherits(fit$family, "general.family")) return(NULL)
  switch(family,
    gaussian = , lognormal = list(sigma = if (is.null(theta)) sqrt(fit$sig2) else theta),
    gamma = list(shape = 1 / fit$sig2),
    negative_binomial = list(theta = theta),
    beta = list(phi = theta),
    student_t = list(nu = theta[1], sigma = theta[2]),
    tweedie = list(power = theta, phi = fit$sig2),
    ordinal = list(cutpoint = theta[-1])
  )
}

# A model by mgcv. `r` and `as` give R's formula and family where they differ from bgam's.
# `at` overwrites covariates in the rows to be predicted. `factors` are integer columns that mgcv
# must be told are factors; bgam infers that from their role.
by_mgcv <- function(name, data, formula, family = "gaussian", link = NULL, method = "reml",
                    weights = NULL, knots = NULL, select = FALSE, ordered = NULL, at = NULL,
                    factors = NULL, r = formula, as = r_family(family, link), r_knots = knots,
                    start = NULL, loglik = logLik) {
  frame <- read_data(data)
  frame[factors] <- lapply(frame[factors], factor)
  for (column in ordered) frame[[column]] <- as.ordered(frame[[column]])
  frame$.weights <- if (is.null(weights)) 1 else frame[[weights]]
  r <- lapply(r, as.formula, env = globalenv())
  fit <- gam(
    if (length(r) == 1) r[[1]] else r, as, frame, weights = .weights, knots = r_knots,
    method = c(reml = "REML", ml = "ML", gcv = "GCV.Cp")[[method]], select = select,
    control = tight, in.out = start
  )
  rows <- spread_rows(setdiff(seq_len(nrow(frame)), fit$na.action))
  new <- frame[rows, ]
  new[names(at)] <- at
  main <- function(x) as.vector(as.matrix(x)[, 1])
  plain <- predict(fit, new, se.fit = TRUE)
  corrected <- if (!is.null(fit$Vc)) main(predict(fit, new, se.fit = TRUE, unconditional = TRUE)$se.fit)
  jacobian <- if (family == "lognormal") 2 * sum(fit$y) else 0
  record(name,
    data = data, formula = formula, family = family, link = link, method = method,
    weights = weights, knots = knots, select = if (select) TRUE, ordered = ordered,
    rows = rows - 1, at = at, eta = main(plain$fit), se = main(plain$se.fit),
    corrected_se = corrected, edf = sum(fit$edf),
    aic = if (!is.null(loglik)) 2 * attr(logLik(fit), "df") - 2 * c(loglik(fit)) + jacobian,
    parameters = extras(fit, family)
  )
}

# A model by lme4. Standard errors and edf come from the mixed-model equations at its estimates.
# nAGQ = 0 takes the fixed effects at the joint mode, as mgcv's ML does.
by_lme4 <- function(name, data, formula, family = "gaussian", method = "reml", weights = NULL) {
  frame <- read_data(data)
  frame$.weights <- if (is.null(weights)) 1 else frame[[weights]]
  search <- list(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
  fit <- if (family == "gaussian") {
    lmer(as.formula(formula), frame, method == "reml", do.call(lmerControl, search), weights = .weights)
  } else {
    control <- do.call(glmerControl, c(search, tolPwrss = 1e-12))
    glmer(as.formula(formula), frame, family, control, nAGQ = 0, weights = .weights)
  }
  fixed <- getME(fit, "X")
  X <- as.matrix(cbind(fixed, getME(fit, "Z") %*% getME(fit, "Lambda")))
  information <- crossprod(X * sqrt(weights(fit, if (isGLMM(fit)) "working" else "prior")))
  inverse <- solve(information + diag(as.numeric(seq_len(ncol(X)) > ncol(fixed))))
  rows <- spread_rows(seq_len(nrow(frame)))
  parts <- as.data.frame(VarCorr(fit))
  record(name,
    data = data, formula = formula, family = family, method = method, weights = weights,
    rows = rows - 1, eta = unname(predict(fit)[rows]),
    se = unname(sigma(fit) * sqrt(rowSums(X[rows, ] %*% inverse * X[rows, ]))),
    edf = sum(inverse * information),
    parameters = Filter(length, list(
      sigma = if (!isGLMM(fit)) sigma(fit),
      tau = parts$sdcor[!is.na(parts$var1) & is.na(parts$var2)],
      corr = parts$sdcor[!is.na(parts$var2)]
    ))
  )
}

# mgcv's zero-inflated families are hurdle models, so the mixtures are maximised directly, on
# mgcv's unpenalised bases. Standard errors hold theta fixed.
by_optim <- function(name, formula, zi, family) {
  frame <- read_data("simulated")
  setup <- gam(as.formula(formula), data = frame, fit = FALSE)
  X <- setup$X
  Z <- model.matrix(as.formula(paste("~", zi)), frame)
  mean_part <- seq_len(ncol(X))
  coefficients <- seq_len(ncol(X) + ncol(Z))
  wide <- family == "zero_inflated_negative_binomial"
  loss <- function(b) {
    mu <- exp(X %*% b[mean_part])
    p <- plogis(Z %*% b[coefficients[-mean_part]])
    count <- if (wide) dnbinom(setup$y, exp(b[-coefficients]), mu = mu) else dpois(setup$y, mu)
    -sum(log(p * (setup$y == 0) + (1 - p) * count))
  }
  start <- c(1, numeric(length(coefficients) - 1 + wide))
  best <- optim(start, loss, method = "BFGS", hessian = TRUE, control = list(reltol = 1e-15, maxit = 5000))
  covariance <- solve(best$hessian[coefficients, coefficients])[mean_part, mean_part]
  rows <- spread_rows(seq_len(nrow(frame)))
  record(name,
    data = "simulated", formula = c(formula, paste("zi ~", zi)), family = family, method = "ml",
    rows = rows - 1, eta = as.vector(X[rows, ] %*% best$par[mean_part]),
    se = unname(sqrt(rowSums(X[rows, ] %*% covariance * X[rows, ]))), edf = length(coefficients),
    aic = 2 * best$value + 2 * length(start),
    parameters = if (wide) list(theta = exp(best$par[-coefficients]))
  )
}

source("tests/reference/parity_models.R")
versions <- sprintf("mgcv %s, lme4 %s", packageVersion("mgcv"), packageVersion("lme4"))
writeLines(
  c(sprintf('{"versions": "%s", "models": {', versions), paste(lines, collapse = ",\n"), "}}"),
  "tests/reference/parity.json"
)
