# lme4's Wald interval for the slope, from its default Laplace fit. Run by glmm.py.
source(file.path(dirname(sub("--file=", "", grep("^--file=", commandArgs(), value = TRUE))), "replicates.R"))

each_replicate(function(data) {
  fit <- lme4::glmer(as.formula(job$formula), data, binomial)
  estimate <- lme4::fixef(fit)
  half <- qnorm(0.975) * sqrt(diag(as.matrix(vcov(fit))))
  list(
    limits = unname(cbind(estimate, estimate - half, estimate + half)),
    warned = length(fit@optinfo$conv$lme4$messages) > 0
  )
})
