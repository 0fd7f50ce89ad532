# Reference values for tests/test_fixed.py, from metafor. Run from this folder.
# The data are metadat's: dat.bcg (Colditz et al. 1994), dat.konstantopoulos2011 (Konstantopoulos
# 2011) and dat.normand1999 (Normand 1999).
suppressMessages({library(metafor); library(jsonlite)})

bcg <- escalc("RR", ai = tpos, bi = tneg, ci = cpos, di = cneg, data = dat.bcg)
stay <- escalc("MD", m1i = m1i, sd1i = sd1i, n1i = n1i, m2i = m2i, sd2i = sd2i, n2i = n2i,
               data = dat.normand1999)
schools <- dat.konstantopoulos2011
tight <- list(threshold = 1e-12, maxiter = 1000)

values <- function(fit, terms = NULL) {
  out <- list(
    estimate = I(c(fit$beta)), se = I(fit$se), lower = I(fit$ci.lb), upper = I(fit$ci.ub),
    p = I(fit$pval), tau = I(sqrt(if (inherits(fit, "rma.mv")) fit$sigma2 else fit$tau2)),
    loglik = as.numeric(logLik(fit))
  )
  if (!is.null(terms)) out <- c(out, with(anova(fit, btt = terms), list(QM = QM, QMp = QMp)))
  out
}
random <- rma(yi, vi, data = bcg, control = tight)
fits <- list(
  common = values(rma(yi, vi, data = bcg, method = "EE")),
  random = values(random),
  ml = values(rma(yi, vi, data = bcg, method = "ML", control = tight)),
  regression = values(rma(yi, vi, mods = ~ ablat + year, data = bcg, control = tight), 2),
  factor = values(rma(yi, vi, mods = ~ alloc + ablat, data = bcg, control = tight), 2:3),
  known_tau = values(rma(yi, vi, data = bcg, tau2 = 0.25)),
  stay = values(rma(yi, vi, data = stay, control = tight)),
  levels = values(rma.mv(yi, vi, random = ~ 1 | district / study, data = schools))
)
columns <- function(data, names) lapply(as.data.frame(data)[names], as.vector)
write_json(
  list(
    metafor = format(packageVersion("metafor")), fits = fits, blups = blup(random)$pred,
    data = list(
      bcg = columns(transform(bcg, study = trial), c("study", "yi", "vi", "ablat", "year", "alloc")),
      stay = columns(stay, c("study", "yi", "vi")),
      schools = columns(schools, c("district", "study", "yi", "vi"))
    )
  ),
  "meta_analysis.json", auto_unbox = TRUE, digits = 9
)
