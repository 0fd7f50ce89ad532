# mgcv's REML fit, with 95% simultaneous bands from its corrected covariance. Run by bands.py.
source(file.path(dirname(sub("--file=", "", grep("^--file=", commandArgs(), value = TRUE))), "replicates.R"))
suppressMessages(library(mgcv))

# For each quantity, a matrix for each of its curves. All data sets have the same covariates.
contrasts_of <- function(fit, data) {
  at <- function(group, t) {
    x <- predict(fit, data.frame(t = t, group = group, id = data$id[1]), type = "lpmatrix")
    x[, startsWith(colnames(x), "s(id)")] <- 0
    x
  }
  slope <- function(group) (at(group, job$grid + 1e-4) - at(group, job$grid - 1e-4)) / 2e-4
  gap <- function(t) list(at("b", t) - at("a", t))
  list(
    curve = lapply(c("a", "b"), at, job$grid),
    derivative = lapply(c("a", "b"), slope),
    difference = gap(job$grid),
    days = gap(job$days)
  )
}

contrasts <- NULL
each_replicate(function(data) {
  fit <- gam(as.formula(job$formula), family = job$family, data = data, method = "REML")
  if (is.null(contrasts)) contrasts <<- contrasts_of(fit, data)
  covariance <- vcov(fit, unconditional = TRUE)
  deviations <- rmvn(2000, 0 * coef(fit), covariance)
  band <- function(x) {
    estimate <- drop(x %*% coef(fit))
    se <- sqrt(rowSums((x %*% covariance) * x))
    z <- abs(tcrossprod(deviations, x / se))
    half <- quantile(z[cbind(seq_len(nrow(z)), max.col(z, "first"))], 0.95) * se
    unname(rbind(estimate, estimate - half, estimate + half))
  }
  lapply(contrasts, lapply, band)
})
