# Writes survival.json: fits by coxph, cox.ph, survfit and survreg, with the columns that they used,
# and by gam and glmer of bgam's own likelihood.
# The data are from Therneau's survival package, whose help pages credit each study.
# Run from this folder: Rscript survival.R
library(survival)
library(mgcv)
library(lme4)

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
  log = estimates(coxph(Surv(time, status) ~ karno + tt(karno), veteran, tt = function(x, t, ...) x * log(t))),
  line = estimates(coxph(Surv(time, status) ~ karno + tt(karno), veteran, tt = function(x, t, ...) x * t))
)

# The full likelihood as Poisson counts: 40 cells of each row's time, cut at day 90 too, and a last
# row of almost no time that holds the event. `scaled` is the time on the scale that bgam chooses.
as_counts <- function(data, halvings) {
  shift <- max(data$time) / 2^halvings
  do.call(rbind, lapply(seq_len(nrow(data)), function(i) {
    stop <- data$time[i]
    edges <- sort(unique(c(shift * expm1(0:39 / 40 * log1p(stop / shift)), min(90, stop), stop)))
    # Two-point Gauss in each cell.
    width <- rep(diff(edges), each = 2)
    t <- c(rep(head(edges, -1), each = 2) + width * (0.5 + c(-1, 1) / sqrt(12)), stop)
    data.frame(
      data[i, ], t, scaled = log1p(t / shift), at_risk = c(width / 2, 1e-9),
      y = c(0 * width, data$status[i]), row.names = NULL
    )
  }))
}
counts <- as_counts(veteran, 6)
full <- lapply(list(
  veteran = y ~ trt + karno + age + prior,
  step = y ~ karno + I(karno * (t > 90)) + I(t > 90),
  log = y ~ karno + I(karno * log(t)) + log(t),
  line = y ~ karno + I(karno * t) + t
), function(formula) {
  fit <- gam(
    update(formula, . ~ . + s(scaled) + offset(log(at_risk))), poisson, counts,
    method = "REML", knots = list(scaled = unique(log1p(veteran$time / 999 * 2^6)))
  )
  lapply(estimates(fit), function(values) I(values[2:fit$nsdf]))
})

# coxph maximises over the frailties, and glmer integrates them out. By ML both baselines are
# straight on that scale.
frailty <- lapply(list(
  kidney = list(kidney[c("time", "status", "age", "sex", "id")], 7),
  retinopathy = list(with(retinopathy, data.frame(time = futime, status, trt, risk, id)), 7)
), function(case) {
  data <- case[[1]]
  right <- paste(names(data)[3:4], collapse = " + ")
  cox <- coxph(as.formula(sprintf("Surv(time, status) ~ %s + frailty(id, dist = 'gaussian')", right)), data)
  fit <- glmer(
    as.formula(sprintf("y ~ %s + scaled + offset(log(at_risk)) + (1 | id)", right)),
    as_counts(data, case[[2]]), poisson, nAGQ = 25, control = glmerControl("bobyqa")
  )
  list(
    formula = sprintf("Surv(time, status) ~ %s + (1 | id)", right), data = data,
    cox = c(estimates(cox), sd = sqrt(cox$history[[1]]$theta)),
    integrated = list(estimate = unname(fixef(fit)[2:3]), se = sqrt(diag(as.matrix(vcov(fit))))[2:3], sd = fit@theta)
  )
})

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
  versions = sapply(c("survival", "mgcv", "lme4"), function(name) as.character(packageVersion(name)), simplify = FALSE),
  cox = cases, smooth = smooth, changing = changing, full = full, frailty = frailty,
  parametric = parametric
)
jsonlite::write_json(out, "survival.json", digits = I(8), auto_unbox = TRUE, dataframe = "columns", na = "null")
