# Writes survival.json: fits by coxph, cox.ph, survfit and survreg, with the columns that they used.
# The data are from Therneau's survival package, whose help pages credit each study.
# Run from this folder: Rscript survival.R
library(survival)
library(mgcv)

cox <- list(
  lung = list("Surv(time, status) ~ age + sex + ph.ecog", lung),
  veteran = list("Surv(time, status) ~ trt + karno + age + prior", veteran),
  pbc = list("Surv(time, status == 2) ~ age + log(bili) + albumin + edema", pbc),
  colon = list("Surv(time, status) ~ rx + sex + node4", subset(colon, etype == 2)),
  gbsg = list("Surv(rfstime, status) ~ hormon + grade + log(nodes)", gbsg),
  heart = list("Surv(start, stop, event) ~ age + surgery + transplant", heart),
  bladder = list("Surv(start, stop, event) ~ rx + number + size", bladder2),
  rats = list("Surv(time, status) ~ rx", rats)
)
cox$heart[[2]]$transplant <- as.integer(heart$transplant == "1")
estimates <- function(fit) {
  list(estimate = I(unname(coef(fit))), se = I(unname(sqrt(diag(vcov(fit))))[seq_along(coef(fit))]))
}
cases <- lapply(cox, function(case) {
  formula <- as.formula(case[[1]])
  data <- case[[2]][all.vars(formula)]
  if (!is.null(data$rx) && is.factor(data$rx)) data$rx <- as.character(data$rx)
  curve <- survfit(update(formula, . ~ 1), data)
  times <- quantile(curve$time[curve$n.event > 0], 1:9 / 10, names = FALSE)
  at <- summary(curve, times)
  c(
    list(formula = case[[1]], data = data, km = list(time = times, survival = at$surv, se = at$std.err)),
    estimates(coxph(formula, data))
  )
})

fit <- gam(rfstime ~ hormon + grade + s(log(nodes)), cox.ph, gbsg, weights = status, method = "REML")
grid <- data.frame(nodes = c(1, 2, 4, 8, 16, 30), hormon = 0, grade = 2)
term <- predict(fit, grid, type = "terms", se.fit = TRUE)
smooth <- list(nodes = grid$nodes, estimate = term$fit[, 3], se = term$se.fit[, 3])

# The effect of the performance score, by period and as a line in log time.
periods <- survSplit(Surv(time, status) ~ ., veteran, cut = 90)
changing <- list(
  step = estimates(coxph(Surv(tstart, time, status) ~ karno + I(karno * (tstart >= 90)), periods)),
  log = estimates(coxph(Surv(time, status) ~ karno + tt(karno), veteran, tt = function(x, t, ...) x * log(t)))
)

# Intervals of 100 days, as if the patients of lung had been seen only then.
seen <- with(lung, data.frame(
  low = ifelse(status == 2, floor((time - 1) / 100) * 100, time),
  high = ifelse(status == 2, ceiling(time / 100) * 100, NA), age, sex
))
parametric <- lapply(c(weibull = "weibull", lognormal = "lognormal"), function(name) {
  fits <- list(
    right = survreg(Surv(time, status) ~ age + sex, lung, dist = name),
    interval = survreg(Surv(ifelse(low == 0, NA, low), high, type = "interval2") ~ age + sex, seen, dist = name)
  )
  lapply(fits, function(fit) c(estimates(fit), scale = fit$scale, loglik = fit$loglik[2]))
})

out <- list(
  versions = list(survival = as.character(packageVersion("survival")), mgcv = as.character(packageVersion("mgcv"))),
  cox = cases, smooth = smooth, changing = changing, parametric = parametric
)
jsonlite::write_json(out, "survival.json", digits = I(8), auto_unbox = TRUE, dataframe = "columns", na = "null")
